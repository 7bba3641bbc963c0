"""Stages the undo of an item or user import, by replaying each record's log in `record_history` without it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import Connection, exists, func, insert, select, update

from paretorec.store import record_history
from paretorec.store.items import increment_catalogue_version
from paretorec.store.json_rows import fetch_rows, select_rows
from paretorec.store.locking import lock_users
from paretorec.store.membership import is_in, select_values
from paretorec.store.record_history import Entry, encode_document
from paretorec.store.record_patches import ITEMS, JSON_FIELDS, RETAINED, Fields, apply_patch
from paretorec.store.schema import record_history as history_table
from paretorec.store.schema import staged_records, user_aliases, users
from paretorec.store.staged_records import Publication

CHUNK_RECORD_COUNT = 5000


@dataclass
class UndoStager:
    """Every step is invisible to readers and idempotent, so an interrupted undo can start again."""

    publication: Publication
    later_import_ids: set[int] = field(default_factory=set)
    """The newer imports that also listed any of the records, and whose values therefore stay."""

    def stage_all_records(self) -> None:
        """Stage every record of the import. Assign those that only this import retains to it, as if events had."""
        publication, id_column = self.publication, history_table.c.record_id
        is_pending = is_of_import = history_table.c.import_id == publication.import_id
        while True:
            with publication.writer.write() as connection:
                page = select(id_column).where(is_pending).order_by(id_column).limit(CHUNK_RECORD_COUNT)
                if not (record_ids := [record_id for (record_id,) in fetch_rows(connection, page)]):
                    return
                if publication.records is ITEMS:
                    increment_catalogue_version(connection)
                else:
                    lock_users(connection, is_in(connection, users.c.user_id, record_ids))
                self._assign_to_import(connection, self.stage_records(connection, record_ids))
                # The maximum by the database's collation, which need not be Python's.
                last_id = func.max(select_values(connection, record_ids, id_column).subquery().c[0])
                is_pending = is_of_import & (id_column > connection.scalar(select(last_id)))

    def stage_records(self, connection: Connection, record_ids: Collection[str]) -> list[int]:
        """Stage the states of `record_ids` without the import. Return the keys of those that nothing else retains."""
        records, import_id = self.publication.records, self.publication.import_id
        import_ids = [
            other_id for other_id in record_history.read_import_ids(connection, records) if other_id >= import_id
        ]
        logs = record_history.read_logs(connection, import_ids, record_ids)
        statement = select(records.id_column, *records.table.c["key", "version"])
        entries, rows, unretained_keys = [], [], []
        for record_id, key, version in fetch_rows(
            connection, statement.where(is_in(connection, records.id_column, logs))
        ):
            log = logs[record_id]
            if log[0].import_id != import_id:
                continue
            log[0].seen_version, log[0].patch = version, None
            entries += log
            if (state := self._replay_log(log)) is not None:
                values = (encode_document(value) if name in JSON_FIELDS else value for name, value in state.items())
                rows.append((record_id, key, *values))
                if not state[RETAINED]:
                    unretained_keys.append(key)
        record_history.write_entries(connection, entries)
        columns = list(staged_records.c["record_id", "record_key", *records.default_state])
        connection.execute(insert(staged_records).from_select(columns, select_rows(connection, columns, rows)))
        return unretained_keys

    def _replay_log(self, log: list[Entry]) -> Fields | None:
        """Return the state without the first entry's import, or None if that import changed nothing.

        Update `previous` in the later entries, so that their own undo does not restore the undone values.
        """
        undone_entry, *later_entries = log
        if undone_entry.previous is None:
            return None
        state = apply_patch(self.publication.records.default_state | undone_entry.previous, undone_entry.later_patch)
        for entry in later_entries:
            patched_state = apply_patch(state, entry.patch)
            entry.previous = None if patched_state == state else state
            state = apply_patch(patched_state, entry.later_patch)
            if entry.patch:
                self.later_import_ids.add(entry.import_id)
        return state

    def _assign_to_import(self, connection: Connection, keys: list[int]) -> None:
        """Make the import own the records with `keys`, so that its undo removes those that no event refers to."""
        table = self.publication.records.table
        statement = update(table).where(is_in(connection, table.c.key, keys))
        if table is users:
            statement = statement.where(
                users.c.priority.is_(None), ~exists().where(user_aliases.c.user_key == users.c.key)
            )
        connection.execute(statement.values(import_id=self.publication.import_id))
