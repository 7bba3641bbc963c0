"""Detection of charges during an import, and updates of the flag by later writes."""

from contextlib import closing

import pytest

from paretorec.policies.charges import is_charge
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import imports, items
from support.api_helpers import get_item_ids
from support.records import build_event, write_events

HEADER = "user,item,title,price"


@pytest.mark.parametrize(
    ("item_id", "title", "price"),
    [
        ("99999", "Shipping", 4.0),
        ("17", "UPS Ground Shipping (3-5 days)", 4.0),
        ("18", "Postage & Packing", 4.0),
        ("19", "Free shipping", None),
        ("20", "Discount", None),
        ("21", "Gift wrap fee", 1.0),
        ("shipping-fee", "Royal Mail 2nd Class", 3.0),
        ("POST", None, 18.0),
        ("TIP", "Tip", 2.0),
    ],
)
def test_charges_are_detected(item_id, title, price):
    assert is_charge(item_id, title, price)


@pytest.mark.parametrize(
    ("item_id", "title", "price"),
    [
        ("978-0-14-103614-4", "Shipping", 9.0),
        ("014103614X", "Delivery", 9.0),
        ("41", "Delivery", None),
        ("42", "Manual", 30.0),
        ("M1", "Manual coffee grinder", 30.0),
        ("43", "Service Manual", 12.0),
        ("44", "Mug, free shipping", 8.0),
        ("45", "Postage stamp album", 8.0),
        ("46", "La Fee", 35.0),
        ("B1", "Baby Carriage", 200.0),
        ("D1", "Depth Charge", 9.0),
        ("tip", "Soldering tip", 3.0),
        ("tip", None, 3.0),
        ("POST", "Fence post", 7.0),
        ("postage", None, None),
    ],
)
def test_products_are_not_detected(item_id, title, price):
    assert not is_charge(item_id, title, price)


def get_charge_ids(database):
    with database.connect() as connection:
        return sorted(row.item_id for row in items.read_changed_items(connection) if row.is_charge)


def get_reported_ids(summary):
    return [entry["item_id"] for entry in summary["likely_charges"]]


def test_charge_is_not_recommended_unless_in_include_items(deployment, database, import_lines):
    import_lines("events", HEADER, "u,POST,Postage,5", "v,POST,Postage,5", "u,mug,Mug,3")
    for included_ids, expected in (([], ["mug"]), (["POST"], ["POST", "mug"])):
        settings = deployment.settings.model_copy(update={"include_items": included_ids})
        with closing(Recommender(settings, database)) as recommender:
            assert sorted(get_item_ids(recommender.recommend(RecommendationRequest()))) == expected


def test_charge_flag_follows_later_imports_and_undo(database, import_lines):
    write_events(database, build_event("u", "C2"))
    first_summary = import_lines("events", HEADER, "u,C2,Carriage,50")
    assert get_reported_ids(import_lines("events", "user,item,price", "v,C2,40")) == get_charge_ids(database) == ["C2"]
    retitled_summary = import_lines("events", HEADER, "w,C2,Carriage clock,50")
    assert get_reported_ids(retitled_summary) == get_charge_ids(database) == []
    imports.undo_import(database, retitled_summary["import_id"])
    assert get_charge_ids(database) == ["C2"]
    imports.undo_import(database, first_summary["import_id"])
    assert get_charge_ids(database) == []


def test_explicit_item_is_never_flagged(database, import_lines):
    def write_item(item_id):
        with database.write() as connection:
            items.merge_items(connection, [{"item_id": item_id}])

    write_events(database, build_event("u", "a"))
    import_lines("items", "id", "a")
    write_item("b")
    summary = import_lines("events", HEADER, *(f"u,{item_id},Shipping,5" for item_id in "abcde"))
    assert get_reported_ids(summary) == get_charge_ids(database) == ["c", "d", "e"]
    write_item("c")
    assert "now count as products: 'd'." in import_lines("items", "id", "d", complete=True, confirm=True)["notes"][0]
    summary = import_lines("events", HEADER, *(f"v,{item_id},Postage,6" for item_id in "abcde"))
    assert get_reported_ids(summary) == get_charge_ids(database) == ["e"]
