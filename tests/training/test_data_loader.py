import pytest

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.parsers.numbers import parse_attribute_numbers
from paretorec_offline.training.data_loader import apply_weighting_limits
from support.arrays import DEFAULT_EVENT_WEIGHTING, Event, build_events, build_histories


def test_weight_cap_preserves_a_rare_purchase_and_clips_a_bulk_order():
    users = [[Event(0, "view")]] * 500 + [[Event(0, "purchase")], [Event(0, "purchase", value=80_000)]]
    event_weighting = apply_weighting_limits(DEFAULT_EVENT_WEIGHTING, build_events(users))
    view, purchase, bulk_order = build_histories(users, None, event_weighting).strength[-3:]
    assert view < purchase == bulk_order


def test_numeric_attributes_accept_common_formats_and_reject_ambiguous_separators():
    values = ["1,234.50", "1,200", "12%", "$5", 3, "n/a", None, [1]]
    assert parse_attribute_numbers("margin", values) == [1234.5, 1200, 12, 5, 3, None, None, None]
    assert parse_attribute_numbers("margin", ["0,35", "1,200"]) == [0.35, 1.2]
    with pytest.raises(InvalidInput, match="1,200"):
        parse_attribute_numbers("margin", ["1,200", "7"])
