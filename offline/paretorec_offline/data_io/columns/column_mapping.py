"""Maps a file's columns to record fields, and finds the header row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_names import (
    CATEGORY_LEVEL_KEYS,
    ELEMENT_ID_KEY,
    FIELD_ALIASES,
    ROLE_ALIASES,
    SECONDARY_ALIASES,
    Nesting,
    derive_keys,
    normalise_name,
)
from paretorec_offline.data_io.columns.platforms import detect_platform, list_platform_keys
from paretorec_offline.data_io.records.preview import build_preview

IGNORED = "ignored"
ATTRIBUTE = "attribute"
HEADER_SEARCH_ROW_COUNT = 50

REQUIRED_FIELDS: dict[RecordKind, list[str]] = {
    "events": ["user_id", "item_id"],
    "items": ["item_id"],
    "users": ["user_id"],
}
NUMBER_FIELDS = ("rating", "value", "price")
TIME_FIELDS = ("timestamp", "released_at", "expires_at")


class ColumnAssignment:
    """The columns of each field and role, given a source's column `names` and the `--map` targets in `mapping`."""

    def __init__(self, kind: RecordKind, names: Sequence[str], mapping: Mapping[str, str]) -> None:
        self.kind = kind
        self._names_by_key: dict[str, dict[str, Nesting]] = defaultdict(dict)
        for name in names:
            for key, nesting in derive_keys(kind, name).items():
                self._names_by_key[key][name] = nesting
        self.platform = detect_platform(kind, self._names_by_key.keys())
        self.mapped_targets = {
            match: target for column, target in mapping.items() if (match := _find_column(names, column)) is not None
        }
        self.columns: dict[str, list[str]] = {}
        """By field or role, its columns in order of precedence."""
        self.substitutes: set[str] = set()
        """The columns that supplement a field with another sort of value, as e-mail addresses do customer numbers."""
        self.targets = dict.fromkeys(self.find_columns(self.platform.ignored), IGNORED) | self.mapped_targets
        """By column, a field, a role, `ATTRIBUTE` or `IGNORED`."""
        for name, target in self.mapped_targets.items():
            if target not in (IGNORED, ATTRIBUTE):
                self.columns.setdefault(target, []).append(name)
        for field in FIELD_ALIASES[kind]:
            if field not in self.columns:
                self._assign_field(field, has_exact_name=field in names)
        for role, aliases in ROLE_ALIASES[kind].items():
            for name in self.find_columns(aliases):
                if name not in self.targets:
                    self.columns.setdefault(role, []).append(name)
                    self.targets[name] = role
        self.targets = {name: self.targets.get(name, IGNORED if kind == "events" else ATTRIBUTE) for name in names}

    @property
    def fields(self) -> list[str]:
        """The fields that have a column, in the order of `FIELD_ALIASES`."""
        return [field for field in FIELD_ALIASES[self.kind] if field in self.columns]

    def find_columns(self, aliases: str) -> list[str]:
        """Return the columns that match the alias list `aliases`, in order of precedence."""
        return list(self._match_aliases(aliases))

    def is_inferred_from(self, field: str, keys: Iterable[str]) -> bool:
        """Return whether the first column of `field` has one of `keys`, and was not assigned by `--map`."""
        name = self.columns.get(field, [""])[0]
        return name not in self.mapped_targets and any(name in self._names_by_key.get(key, ()) for key in keys)

    def is_in_product_list(self, name: str) -> bool:
        """Return whether the column `name` is a member of the products that an event lists."""
        return Nesting.PRODUCT_LIST in derive_keys(self.kind, name).values()

    def _match_aliases(self, aliases: str) -> dict[str, str]:
        """Return the key by which each column matches `aliases`, in order of precedence."""
        matches = [
            (nesting, name, key) for key in aliases.split() for name, nesting in self._names_by_key.get(key, {}).items()
        ]
        keys: dict[str, str] = {}
        for _, name, key in sorted(matches, key=lambda match: match[0]):
            keys.setdefault(name, key)
        return keys

    def _assign_field(self, field: str, has_exact_name: bool) -> None:
        def match_unassigned(aliases: str) -> dict[str, str]:
            return {name: key for name, key in self._match_aliases(aliases).items() if name not in self.targets}

        usual_keys = match_unassigned(FIELD_ALIASES[self.kind][field])
        platform_keys = match_unassigned(self.platform.aliases.get(field, ""))
        if not (keys := usual_keys | platform_keys):
            return
        first_name = next(iter(keys))
        if has_exact_name and field in keys and field != "title" and not self.is_in_product_list(first_name):
            first_name = field
        first_key = keys[first_name]
        # One value can have several paths: a view has `properties.price`, and an order `properties.products.price`.
        paths = {name: key for name, key in keys.items() if key == first_key and "." in name + first_name}
        if field == "item_id" and self.is_in_product_list(first_name):  # other events name their one item themselves
            own_name = next((name for name in keys if not self.is_in_product_list(name)), first_name)
            paths[own_name] = first_key
        is_supplemented = {"categories": first_key in CATEGORY_LEVEL_KEYS, "type": first_key == "type"}.get(field, True)
        secondary_keys = match_unassigned(SECONDARY_ALIASES.get(field, "")) if is_supplemented else {}
        keys = {first_name: first_key} | paths | secondary_keys | platform_keys | paths
        self.columns[field] = list(keys)
        self.substitutes |= {
            name for name, key in keys.items() if key != first_key and ELEMENT_ID_KEY not in (key, first_key)
        }
        # An item or user keeps its secondary columns as attributes too, and an event's may turn out to be unused.
        self.targets |= {name: field for name in keys if name not in self.substitutes}


def list_targets(kind: RecordKind) -> list[str]:
    """Return what `--map` can assign a column of `kind` to."""
    return [*FIELD_ALIASES[kind], *ROLE_ALIASES[kind], IGNORED] + ([] if kind == "events" else [ATTRIBUTE])


def find_field_candidates(kind: RecordKind, names: Iterable[str], mapping: Mapping[str, str]) -> list[str]:
    """Return the `names` that could supply a field or change a row's meaning, whichever other columns the file has."""
    known_keys = _list_known_keys(kind) | set(map(normalise_name, mapping))
    return [name for name in names if not known_keys.isdisjoint(derive_keys(kind, name))]


def score_header(kind: RecordKind, row: Sequence[str], options: ImportOptions) -> int:
    """Return the number of fields that `row` names, or 0 if a required field is missing."""
    if not find_field_candidates(kind, row, options.column_mapping):  # as in most data rows, and much faster to find
        return 0
    fields = _find_named_fields(kind, row, options)
    return len(fields) if fields >= set(REQUIRED_FIELDS[kind]) else 0


def find_header_index(kind: RecordKind, rows: Sequence[Sequence[str]], options: ImportOptions) -> int | None:
    """Return the index of the first row with the highest header score, or None if no row is a header."""
    scores = [score_header(kind, row, options) for row in rows]
    return scores.index(max(scores)) if any(scores) else None


def build_missing_columns_error(
    kind: RecordKind, rows: Sequence[Sequence[str]], options: ImportOptions
) -> InvalidInput:
    """Return an error that lists the required fields missing from the most header-like of `rows`.

    Its details have a preview of that header and of the rows below it.
    """
    header = max(rows, key=lambda row: (len(_find_named_fields(kind, row, options)), sum(map(bool, row))))
    names, data_rows = [name for name in header if name], rows[rows.index(header) + 1 :]
    targets = ColumnAssignment(kind, names, options.column_mapping).targets
    columns = (
        (name, targets[name], ("".join(row[index : index + 1]) for row in data_rows))
        for index, name in enumerate(header)
        if name
    )
    missing_fields = [field for field in REQUIRED_FIELDS[kind] if field not in _find_named_fields(kind, names, options)]
    example = {"events": "user_id,item_id,rating,timestamp", "items": "item_id,title", "users": "user_id,age"}[kind]
    return InvalidInput(
        f"Found no {' or '.join(missing_fields)} column among {', '.join(repr(name[:40]) for name in names[:20])}. "
        f"Specify the column with --map THEIRS={missing_fields[0]}. "
        f"If the file has no header, name all its columns in order, as in --columns {example}.",
        details={"preview": build_preview(columns, list_targets(kind), missing_fields)},
    )


def assign_columns(kind: RecordKind, names: Sequence[str], options: ImportOptions) -> ColumnAssignment:
    """Return the assignment of the columns in `names`.

    Raise InvalidInput if `options.map` is invalid for these columns, or if a required field has no column.
    """
    mapping, valid_targets = options.column_mapping, list_targets(kind)
    for column, target in mapping.items():
        if target not in valid_targets:
            raise InvalidInput(f"--map {column}={target}: the valid targets for {kind} are {', '.join(valid_targets)}.")
        if _find_column(names, column) is None:
            raise InvalidInput(f"--map {column}={target}: no such column. The file has {', '.join(names)}.")
        is_single = target in FIELD_ALIASES[kind] and target not in REQUIRED_FIELDS[kind]
        if is_single and list(mapping.values()).count(target) > 1:
            raise InvalidInput(f"--map assigns more than one column to {target}. Map only one column to it.")
    if not score_header(kind, names, options):
        raise build_missing_columns_error(kind, [names], options)
    return ColumnAssignment(kind, names, mapping)


@cache
def _list_known_keys(kind: RecordKind) -> set[str]:
    alias_lists = [*FIELD_ALIASES[kind].values(), *ROLE_ALIASES[kind].values()]
    alias_lists += [aliases for field, aliases in SECONDARY_ALIASES.items() if field in FIELD_ALIASES[kind]]
    # Any source may turn out to hold events.
    alias_lists += [FIELD_ALIASES["events"][field] for field in (*REQUIRED_FIELDS["events"], "type")]
    return set(" ".join(alias_lists).split()) | list_platform_keys(kind)


def _find_column(names: Sequence[str], query: str) -> str | None:
    """Return the name that equals `query`, or else the first that equals it after normalisation."""
    if query in names:
        return query
    return next((name for name in names if normalise_name(name) == normalise_name(query)), None)


def _find_named_fields(kind: RecordKind, names: Sequence[str], options: ImportOptions) -> set[str]:
    return set(ColumnAssignment(kind, names, options.column_mapping).fields)
