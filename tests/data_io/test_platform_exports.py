"""Each synthetic export in `fixtures/exports` imports with the result that its entry in `expected.json` gives."""

import json
from pathlib import Path

import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.exports.exporter import export_records
from paretorec_offline.data_io.importer import import_file

DIRECTORY = Path(__file__).parent.parent / "fixtures" / "exports"
CASES = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("create_database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("case", CASES, ids=[case["file"] for case in CASES])
def test_export_is_imported_as_expected(database, tmp_path, case):
    def export_and_match(kind, expected_records):
        export_records(database, kind, path := tmp_path / "export.jsonl")
        records = [json.loads(line) for line in path.read_text().splitlines()]
        for expected in expected_records:
            assert expected in [{field: record[field] for field in expected} for record in records]
        return records

    flags = case.get("flags", [])
    options = ImportOptions(**{name.lstrip("-"): value for name, value in zip(flags[::2], flags[1::2], strict=True)})
    arguments = database, case["kind"], DIRECTORY / case["file"], options
    if "error" in case:
        with pytest.raises(InvalidInput, match=case["error"]):
            import_file(*arguments)
        return
    import_file(*arguments)
    assert len(export_and_match(case["kind"], case["contains"])) == case["count"]
    if "items_contain" in case:
        export_and_match("items", case["items_contain"])


@pytest.mark.parametrize("create_database_url", ["sqlite"], indirect=True)
def test_rows_that_are_not_products_do_not_prevent_a_complete_import(database):
    for name in ("shopify-products.csv", "shopify-products-no-sku.csv", "metarank-items.jsonl"):
        assert import_file(database, "items", DIRECTORY / name, ImportOptions(complete=True, dry_run=True))["skipped"]
