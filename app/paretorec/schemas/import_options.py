"""The options of a file import, shared by `paretorec import`, the upload route and import jobs."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from paretorec.errors import InvalidInput
from paretorec.schemas.fields import MAX_CONDITIONS, Id, InputModel, Text

RecordKind = Literal["events", "items", "users"]


def parse_column_mapping(assignments: Iterable[str]) -> dict[str, str]:
    """Return the target field by source column, given `assignments` such as `Kundennummer=user_id`."""
    mapping = {}
    for assignment in assignments:
        column, separator, field = assignment.rpartition("=")
        if not separator:
            raise InvalidInput(f"Write --map {assignment!r} as THEIRS=ours, such as Kundennummer=user_id.", "map")
        mapping[column.strip()] = field.strip()
    return mapping


class ImportOptions(InputModel):
    """How to parse a file, and how to store its records."""

    dry_run: bool = Field(False, description="Report what would happen, and store nothing.")
    preview: bool = Field(False, description="Adds the first rows to the summary, as they will be stored.")
    columns: Text | None = Field(None, description="The column names of a file with no header, as `a,b,c`.")
    map: list[Text] = Field([], max_length=MAX_CONDITIONS, description="Maps a column to a field, as `Kunde=user_id`.")
    type: Id | None = Field(None, description="For events: the type to assign to every event.")
    complete: bool = Field(False, description="For items: marks every unlisted item as unavailable.")
    confirm: bool = Field(False, description="Lets `complete` take most of the available items off sale.")
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    encoding: Id | None = Field(None, description="The text encoding, if not UTF-8, UTF-16 or Windows-1252.")
    sheet: Id | None = Field(None, description="The worksheet to read from a workbook.")

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values` outside HTTP. Raise InvalidInput, naming the command-line option, for an invalid one."""
        try:
            return cls(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            option = str(first_error["loc"][0])
            raise InvalidInput(f"Invalid --{option}: {first_error['msg']}.", option) from None

    @property
    def column_names(self) -> list[str]:
        """The names in `columns`. Empty if the file's own header applies."""
        return [name.strip() for name in self.columns.split(",")] if self.columns else []

    @property
    def column_mapping(self) -> dict[str, str]:
        """The target field by source column, from `map`."""
        return parse_column_mapping(self.map)

    @property
    def decimal_mark(self) -> str | None:
        """The character that `decimal` names, or None if it is to be detected."""
        return {"point": ".", "comma": ",", None: None}[self.decimal]

    def validate_for_kind(self, kind: RecordKind) -> None:
        """Raise InvalidInput if an option does not apply to records of `kind`, or if `map` is malformed."""
        if self.type and kind != "events":
            raise InvalidInput(f"Only events have a type. Omit type={self.type!r} for {kind}.", "type")
        if self.complete and kind != "items":
            raise InvalidInput(f"Only a file of items can be complete. Omit complete for {kind}.", "complete")
        parse_column_mapping(self.map)
