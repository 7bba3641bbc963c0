"""The tables. Times are Unix seconds. A `key` is the surrogate integer for an external id, and is never reused."""

import secrets
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    func,
    or_,
    select,
    text,
    true,
)

MAX_ID_LENGTH = 255
UNDONE_IMPORT_ID = 0
"""The `import_id` of an item that an undo deleted. An event restores such an item, but not one an operator deleted."""

# SQLite autoincrements only a column declared as INTEGER, which holds 64 bits there.
SerialKey = BigInteger().with_variant(Integer, "sqlite")
JsonDocument = JSON(none_as_null=True)

metadata = MetaData()


def generate_user_version() -> int:
    """Return a random version for cache keys. Counters would collide between a database and its copy or backup."""
    return secrets.randbits(62)


state = Table(
    "state",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("generation_id", BigInteger),
    Column("catalogue_version", BigInteger, nullable=False, server_default="0"),
    Column("default_priority", JsonDocument),
    Column("event_revision", BigInteger, nullable=False, server_default="0"),  # the latest of `event_changes`
    Column("token_secret", Text),  # random, set by a migration; the signing keys of browser tokens derive from it
    Column("configuration_version", BigInteger, nullable=False, server_default="0"),  # of scenarios and experiments
    Column("default_fields", JsonDocument),  # for the requests that name no scenario
)

imports = Table(
    "imports",
    metadata,
    Column("id", SerialKey, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("status", Text, nullable=False),  # writing, unfinished, published, undoing or undone
    Column("created_at", Double, nullable=False),
    Column("summary", JsonDocument),
    Column("undo_started", Boolean, nullable=False, server_default=false()),  # so that a killed undo is completed
    Column("after_event_id", BigInteger, nullable=False, server_default="0"),  # its events have higher ids
    Column("history_row_count", BigInteger),  # its rows in `record_history`; NULL if it has no undo data
    sqlite_autoincrement=True,
)

users = Table(
    "users",
    metadata,
    Column("key", SerialKey, primary_key=True),
    Column("user_id", Text, nullable=False, unique=True),
    Column("attributes", JsonDocument),
    Column("priority", JsonDocument),
    # Replaced whenever the user's events or attributes change.
    Column("version", BigInteger, nullable=False, default=generate_user_version, server_default="0"),
    Column("import_id", BigInteger),
    sqlite_autoincrement=True,
)

items = Table(
    "items",
    metadata,
    Column("key", SerialKey, primary_key=True),
    Column("item_id", Text, nullable=False, unique=True),
    Column("title", Text),
    Column("categories", JsonDocument),
    Column("price", Double),
    Column("released_at", Double),
    Column("expires_at", Double),
    Column("available", Boolean, nullable=False, server_default=true()),
    Column("attributes", JsonDocument),
    Column("sales_title", Text),  # from sales lines, used where no title was given
    Column("sales_price", Double),
    Column("is_charge", Boolean, nullable=False, server_default=false()),  # postage or a fee, by its sales lines
    Column("is_explicit", Boolean, nullable=False, server_default=false()),  # written as an item, so never a charge
    Column("deleted", Boolean, nullable=False, server_default=false()),  # a tombstone, so every process sees it
    Column("version", BigInteger, nullable=False, server_default="0", index=True),  # catalogue_version when written
    Column("import_id", BigInteger),
    sqlite_autoincrement=True,
)

# The undo data of item and user imports. `record_history.py` describes the JSON documents.
record_history = Table(
    "record_history",
    metadata,
    Column("import_id", BigInteger, primary_key=True),
    Column("record_id", Text, primary_key=True),  # an `item_id` or a `user_id`, by the import's kind
    Column("seen_version", BigInteger),  # the record's when its values were staged; NULL if it had no row
    Column("previous", Text),
    Column("patch", Text),
    Column("later_patch", Text),
    sqlite_with_rowid=False,
)

# The values that the running item or user import, or its undo, will publish. JSON is held as text.
staged_records = Table(
    "staged_records",
    metadata,
    Column("position", SerialKey, primary_key=True),  # in insertion order
    Column("record_id", Text, nullable=False),
    Column("record_key", BigInteger),  # NULL for a record that has no row yet
    *(Column(name, Text) for name in ("title", "categories", "attributes")),
    *(Column(name, Double) for name in ("price", "released_at", "expires_at")),
    *(Column(name, Boolean) for name in ("available", "is_explicit", "deleted", "is_retained")),
)

# The title and price from each import's sales lines, so that an undo restores those of the previous import.
sales = Table(
    "sales",
    metadata,
    Column("item_key", BigInteger, primary_key=True),
    Column("import_id", BigInteger, primary_key=True, index=True),
    Column("title", Text),
    Column("price", Double),
)

# No foreign keys: checking them would be most of the cost of a bulk load.
events = Table(
    "events",
    metadata,
    Column("id", SerialKey, primary_key=True),  # in insertion order
    Column("user_key", BigInteger, nullable=False, index=True),
    Column("item_key", BigInteger, nullable=False),
    Column("type", Text),
    Column("rating", Double),
    Column("value", Double),
    Column("timestamp", Double),
    Column("received_at", Double),  # set only where `timestamp` was in the future when the event was stored
    Column("event_id", Text),
    Column("request_id", Text),
    Column("import_id", BigInteger),
    Column("price", Double),  # the unit price paid
    Column("basket_id", Text),
    Column("void_state", Integer),  # see `voided_events`
    Index(
        "ix_events_event_id",
        "event_id",
        unique=True,
        sqlite_where=text("event_id IS NOT NULL"),
        postgresql_where=text("event_id IS NOT NULL"),
    ),
)

event_time = func.coalesce(events.c.received_at, events.c.timestamp)
"""The time by which ranking orders an event. It is never later than the event's arrival."""

event_changes = Table(
    "event_changes",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("after_event_id", BigInteger),
    Column("user_keys", JsonDocument, nullable=False),
)

# Inclusive ranges of `events.id` that were already stored when an import supplied them again.
repeated_events = Table(
    "repeated_events",
    metadata,
    Column("import_id", BigInteger, primary_key=True),
    Column("first_id", BigInteger, primary_key=True),
    Column("last_id", BigInteger, nullable=False),
)

void_claims = Table(
    "void_claims",
    metadata,
    Column("event_key", BigInteger, primary_key=True),  # an `events.id`
    Column("import_id", BigInteger, primary_key=True, index=True),
    Column("item_key", BigInteger, nullable=False),
    Column("void_state", Integer),
)

# The ids of guests who were merged into a user.
user_aliases = Table(
    "user_aliases",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("user_key", BigInteger, ForeignKey("users.key", ondelete="CASCADE"), nullable=False, index=True),
    Column("former_key", BigInteger, nullable=False, index=True),  # the guest's, which a running import may still use
)

impressions = Table(
    "impressions",
    metadata,
    Column("id", SerialKey, primary_key=True),  # committed in ascending order
    Column("served_at", Double, nullable=False),
    Column("request_id", Text, nullable=False, unique=True),
    Column("user_id", Text),  # need not be in `users`
    Column("scenario", Text),
    Column("kind", Text, nullable=False),
    Column("priority", Text),
    Column("generation", BigInteger),
    Column("source", Text, nullable=False),
    Column("experiment", Text),
    Column("arm", Text),
    Column("item_ids", Text, nullable=False),  # a JSON array, in rank order
    Column("block", BigInteger, nullable=False, server_default="0"),  # see `impression_blocks`
    Index("ix_impressions_user_id", "block", "user_id", "served_at"),
    sqlite_autoincrement=True,
)

# The SHA-256 of each user id that was erased in the last few minutes, whose impressions a server may still buffer.
erasures = Table(
    "erasures",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("erased_at", Double, nullable=False, index=True),  # by the database's clock
)

# The impression that each attributed event belongs to, and what the event added to `rollups`.
attributions = Table(
    "attributions",
    metadata,
    Column("event_id", SerialKey, primary_key=True, autoincrement=False),  # `events.id`
    Column("impression_id", BigInteger, nullable=False, index=True),
    Column("item_key", BigInteger, nullable=False),
    Column("action", Text, nullable=False),  # click, purchase or return
    Column("quantity", Double, nullable=False),  # negative for a return
    Column("revenue", Double, nullable=False),
)

# Each user's number of lists in each experiment, and how many of them were clicked. It outlives the impressions.
experiment_lists = Table(
    "experiment_lists",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("experiment", Text, primary_key=True),
    Column("list_count", BigInteger, nullable=False),
    Column("clicked_count", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Totals for the lists served in one hour or day. An empty string stands for no scenario or no priority.
rollups = Table(
    "rollups",
    metadata,
    Column("period_seconds", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("scenario", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("priority", Text, primary_key=True),
    Column("lists", BigInteger, nullable=False),
    Column("fallback_lists", BigInteger, nullable=False),
    Column("clicked_lists", BigInteger, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("purchases", BigInteger, nullable=False),
    Column("returns", BigInteger, nullable=False),
    Column("revenue", Double, nullable=False),
    Column("item_bitmap", LargeBinary, nullable=False),  # compressed; bit `items.key` is set for each item served
)

# At most one row: the impressions and events that `rollups` includes.
rollup_progress = Table(
    "rollup_progress",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("version", BigInteger, nullable=False),
    Column("progress", JsonDocument, nullable=False),
)

scenarios = Table(
    "scenarios",
    metadata,
    Column("name", Text, primary_key=True),
    Column("fields", JsonDocument, nullable=False),
    Column("updated_at", Double, nullable=False),
)

experiments = Table(
    "experiments",
    metadata,
    Column("id", SerialKey, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("scenario", Text),
    Column("status", Text, nullable=False),  # running, stopped, promoted or deleting
    Column("started_at", Double, nullable=False),
    Column("stopped_at", Double),
    Column("reported_at", Double, nullable=False),
    Column("update_due_at", Double, nullable=False, server_default="0"),
    Column("catalogue_version", BigInteger, nullable=False, server_default="0"),  # whose prices `report` used
    Column("definition", JsonDocument, nullable=False),
    Column("predictions", JsonDocument, nullable=False),  # each arm's offline prediction at the start
    Column("promotion", JsonDocument),  # the promoted arm, and what it replaced
    Column("report", JsonDocument, nullable=False),
    sqlite_autoincrement=True,
)

# Immutable. A change of the arms' shares adds a period.
experiment_periods = Table(
    "experiment_periods",
    metadata,
    Column("experiment_id", BigInteger, ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True),
    Column("period", Integer, primary_key=True),
    Column("shares", JsonDocument, nullable=False),
)

enrolments = Table(
    "enrolments",
    metadata,
    Column("experiment_id", BigInteger, primary_key=True),
    Column("user_id", Text, primary_key=True),  # need not be in `users`
    Column("period", Integer, nullable=False),
    Column("user_group", Integer, nullable=False),  # 1 for a regular, if the experiment has groups
    Column("arm", Integer, nullable=False),
    Column("enrolled_at", Double, nullable=False),
    Column("after_event_id", BigInteger, nullable=False),  # events that arrived later have higher ids
    Column("user_version", BigInteger),  # at which the following totals were measured
    Column("revenue", Double, nullable=False, server_default="0"),
    Column("has_bought", Integer, nullable=False, server_default="0"),
    Column("prior_revenue", Double, nullable=False, server_default="0"),
    Column("prior_purchase_count", Integer, nullable=False, server_default="0"),
    Column("prior_event_count", Integer, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("access", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

generations = Table(
    "generations",
    metadata,
    Column("id", SerialKey, primary_key=True),
    Column("status", Text, nullable=False),  # writing or ready
    Column("created_at", Double, nullable=False),
    Column("report", JsonDocument),  # settings, data counts and front quality
    Column("manifest", JsonDocument),  # the model, with a digest in place of each array
    sqlite_autoincrement=True,
)

arrays = Table(
    "arrays",
    metadata,
    Column("generation_id", ForeignKey("generations.id", ondelete="CASCADE"), primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

pools = Table(
    "pools",
    metadata,
    Column("generation_id", ForeignKey("generations.id", ondelete="CASCADE"), primary_key=True),
    Column("user_key", ForeignKey("users.key", ondelete="CASCADE"), primary_key=True, index=True),
    Column("user_version", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", SerialKey, primary_key=True),
    Column("status", Text, nullable=False, index=True),
    Column("origin", Text, nullable=False),  # api, schedule or shell
    Column("options", JsonDocument),
    Column("stage", Text),
    Column("progress", Double, nullable=False, server_default="0"),
    Column("error", Text),
    Column("note", Text),
    Column("cancel_requested", Boolean, nullable=False, server_default=false()),
    Column("generation_id", BigInteger),
    Column("scheduled_for", Double, unique=True),  # so that several workers queue one tick once
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("kind", Text, nullable=False, server_default="training"),  # training or import
    Column("result", JsonDocument),  # of an import job: its summary, or its error's status, message and field
    Column("heartbeat_at", Double),  # of an import job, by the database's clock
    sqlite_autoincrement=True,
)


def is_published(table: Table) -> ColumnElement[Any]:
    """Return a condition on `table` for the rows that readers see: those that `is_stored`, except voided events."""
    return is_stored(table) & table.c.void_state.is_(None) if table is events else is_stored(table)


def is_stored(table: Table) -> ColumnElement[Any]:
    """Return a condition on `table` that excludes the rows of an import that is running, killed or being undone."""
    unpublished_ids = select(imports.c.id).where(imports.c.status != "published")
    return or_(table.c.import_id.is_(None), table.c.import_id.not_in(unpublished_ids))
