"""The Alembic environment. It runs the revisions on the connection that `Database` supplies."""

from alembic import context

from paretorec.store.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
