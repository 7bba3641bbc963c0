"""The import options that the command line, the upload route and import jobs share."""

import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.importer import import_file


def test_options_round_trip_through_json_and_are_parsed():
    original = ImportOptions(columns="user_id, _", map=[" a=b = item_id"], decimal="comma", dry_run=True)
    options = ImportOptions.model_validate_json(original.model_dump_json())
    assert options == original
    assert options.column_names == ["user_id", "_"]
    assert options.column_mapping == {"a=b": "item_id"}
    assert options.decimal_mark == ","


@pytest.mark.parametrize(
    ("kind", "field", "value"), [("items", "type", "view"), ("users", "complete", True), ("events", "map", ["Kunde"])]
)
def test_invalid_option_is_rejected_with_its_field(kind, field, value):
    with pytest.raises(InvalidInput) as error:
        ImportOptions(**{field: value}).validate_for_kind(kind)
    assert error.value.field == field


def test_source_name_replaces_the_file_name(database, write_file):
    assert import_file(database, "users", write_file("id\nu"), source_name="crm.csv")["source"] == "crm.csv"
    with pytest.raises(InvalidInput, match=r"^crm\.csv: The file is empty"):
        import_file(database, "users", write_file(""), source_name="crm.csv")
