import pytest

from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.importer import import_file
from paretorec_offline.data_io.parsed_table import ignore_progress


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def write_content(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def import_lines(database, write_file):
    """Return a function that imports `lines` as a file of `kind` and returns the summary."""

    def run_import(kind, *lines, settings=None, progress=ignore_progress, **options):
        path = write_file("\n".join(lines))
        return import_file(database, kind, path, ImportOptions(**options), settings=settings, progress=progress)

    return run_import
