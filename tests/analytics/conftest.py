import pytest

from paretorec.store import impression_blocks


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    """Make every lookup by user span several blocks."""
    monkeypatch.setattr(impression_blocks, "BLOCK_ROW_COUNT", 2)
