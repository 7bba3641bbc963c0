"""What the rows of platform exports mean. The column names are the platforms' own, and the rows are invented."""

import json
import re

import pytest

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec_offline.data_io.records.record_reader import validate_file

NOON = 1705320000.0  # 2024-01-15T12:00:00Z


@pytest.fixture
def parse_lines(write_file):
    """Return a function that validates `lines`, each of which is text or a JSON record, as a file of `kind`."""

    def parse(kind, *lines, **options):
        content = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        return validate_file(kind, write_file(content), ImportOptions(**options))

    return parse


def select_rows(table, fields):
    rows = table.rows.select(fields.split()).rows()
    return rows if " " in fields else [value for (value,) in rows]


def get_skipped_lines(table):
    return {entry["reason"]: entry["lines"] for entry in table.skipped}


def has_note(table, pattern):
    return any(re.search(pattern, note) for note in table.notes)


def test_shopify_variants_inherit_only_what_describes_the_product(parse_lines):
    table = parse_lines(
        "items",
        "Title,URL handle,Vendor,Product category,Status,SKU,Barcode,Price,Inventory tracker,Inventory quantity,"
        "Continue selling when out of stock",
        'Tea,tea,Acme,"Food, Beverages & Tobacco > Tea",active,\'001,4001,3.50,shopify,5,DENY',
        ",tea,,,,'002,,6.00,shopify,0,DENY",
        ",tea,,,,'003,,9.00,shopify,0,CONTINUE",
        ",tea,,,,,,,,,",
        "Pot,pot,Acme,,draft,POT-1,,20,,0,DENY",
        ",pot,,,,POT-2,,25,,0,DENY",
        "Cup,cup,Acme,,active,,,4,shopify,0,DENY",
        ",cup,,,,,,5,shopify,2,DENY",
    )
    assert select_rows(table, "item_id title price available") == [
        ("001", "Tea", 3.5, True),
        ("002", "Tea", 6, False),
        ("003", "Tea", 9, True),
        ("POT-1", "Pot", 20, False),
        ("POT-2", "Pot", 25, False),
        ("cup", "Cup", 4, True),
    ]
    assert select_rows(table, "categories")[1] == ["Food, Beverages & Tobacco > Tea"]
    attributes = json.loads(table.rows["attributes"][1])
    assert attributes["Vendor"] == "Acme"
    assert "Barcode" not in attributes


@pytest.mark.parametrize(("mapping", "id_index"), [([], 0), (["SKU=item_id"], 1)])
def test_woocommerce_variations_inherit_from_their_parent(parse_lines, mapping, id_index):
    rows = [
        "2,variation,cap-s,Cap - S,1,visible,1,9,,cap",
        '1,variable,cap,Cap,1,visible,1,,"Hats\\, caps, Gifts",',
        "3,variable,bag,Bag,1,hidden,1,,Bags,",
        "4,variation,bag-s,Bag - S,1,visible,1,12,,id:3",
        "5,simple,pen,Pen,2,visible,1,1,Office,",
        "6,simple,ink,Ink,'-1,visible,1,1,Office,",
    ]
    header = "ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Regular price,Categories,Parent"
    table = parse_lines("items", header, *rows, map=mapping)
    assert select_rows(table, "item_id") == [row.split(",")[2 * id_index] for row in rows]
    assert select_rows(table, "available") == [True, True, False, False, False, False]
    assert select_rows(table, "categories")[::3] == [["Hats, caps", "Gifts"], ["Bags"]]
    assert has_note(table, "--map SKU=item_id") == (not mapping)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("status", ["Active", "DRAFT", "archived", "Released", "0"], [True, False, False, None, None]),
        ("published", ["TRUE", "no", "-1", "", "2024-01-15"], [True, False, False, None, None]),
        ("published", ["1995", "0", "2001", "", "0"], [None] * 5),
        ("is_hidden", ["0", "1", "true", "", "maybe"], [True, False, False, None, None]),
        ("deleted_at", ["NULL", "2024-01-15 10:00", "1705320000", "0001-01-01", ""], [None, False, False, None, None]),
        (
            "g:availability",
            ["preorder", "back-order", "Out_of_stock", "https://schema.org/InStock", "—"],
            [True, True, False, True, None],
        ),
    ],
)
def test_status_column_sets_availability(parse_lines, name, cells, expected):
    lines = [f"id,{name}", *(f"{index},{cell}" for index, cell in enumerate(cells))]
    assert select_rows(parse_lines("items", *lines), "available") == expected
    assert select_rows(parse_lines("items", *lines, map=[f"{name}=attribute"]), "available") == [None] * 5


def test_item_is_unavailable_if_any_column_says_so(parse_lines):
    table = parse_lines("items", "id,in_stock,active,status", "a,1,1,active", "b,1,0,active", "c,0,1,active")
    assert select_rows(table, "available") == [True, False, False]
    assert json.loads(table.rows["attributes"][0]) == {"active": "1", "status": "active"}


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("genres", ["Action, Drama", "Creams, Gels & Lotions"], [["Action", "Drama"], ["Creams, Gels & Lotions"]]),
        ("category", ["Toys, Games", "Toys"], [["Toys", "Games"], ["Toys"]]),
        ("category", ["Shoes, men", "Hats"], [["Shoes, men"], ["Hats"]]),
        ("genres", ["A, B", "C|D"], [["A, B"], ["C", "D"]]),
    ],
)
def test_commas_separate_categories_only_with_evidence(parse_lines, name, cells, expected):
    lines = (f"{index}\t{cell}" for index, cell in enumerate(cells))
    assert select_rows(parse_lines("items", f"id\t{name}", *lines), "categories") == expected


def test_woocommerce_orders_use_the_e_mail_of_guests_and_skip_unpaid_orders(parse_lines):
    table = parse_lines(
        "events",
        "order_id,status,date_created,customer_id,billing_email,product_id,quantity",
        "1,wc-completed,2024-01-15 12:00,7,ann@example.com,11,1",
        "2,processing,2024-01-15 12:00,0,bob@example.com,11,2",
        "3,wc-failed,2024-01-15 12:00,7,ann@example.com,12,1",
        "4,Refunded,2024-01-15 12:00,7,ann@example.com,13,1",
        "4,Refunded,2024-01-15 12:00,7,ann@example.com,13,-1",
        "5,partially_refunded,2024-01-15 12:00,0,,14,1",
    )
    assert select_rows(table, "user_id value timestamp") == [
        ("7", 1, NOON),
        ("bob@example.com", 2, NOON),
        ("7", -1, NOON),
    ]
    assert get_skipped_lines(table) == {"order failed": [4], "order is refunded": [5], "no user_id": [7]}


def test_order_lines_inherit_from_their_first_line(parse_lines):
    table = parse_lines(
        "events",
        "order_id,email,date,status,sku",
        "1,ann@example.com,2024-01-15 12:00,paid,a",
        "1,,,,b",
        "2,bob@example.com,2024-01-15 12:00,cancelled,a",
        "2,,,,b",
        "3,cy@example.com,2024-01-15 12:00,refunded,a",
        "3,cy@example.com,,,b",
        "0,di@example.com,,,a",
        "0,,,,b",
    )
    assert select_rows(table, "user_id item_id timestamp") == [
        ("ann@example.com", "a", NOON),
        ("ann@example.com", "b", NOON),
        ("cy@example.com", "b", None),
        ("di@example.com", "a", None),
    ]


def test_shopify_line_name_is_the_item_only_in_a_shop_without_skus(parse_lines):
    header = "Name,Email,Lineitem quantity,Lineitem name,Lineitem sku,Receipt Number"
    table = parse_lines("events", header, "#1,ann@example.com,1,Clay pot,,")
    assert select_rows(table, "item_id title basket_id") == [("Clay pot", "Clay pot", "#1")]
    table = parse_lines("events", header, "#1,ann@example.com,1,Clay pot,POT,", "#1,ann@example.com,1,Tip,,")
    assert get_skipped_lines(table) == {"no item_id": [3]}


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (["event_type,event_value", "Rate,1", "watch,30", "Product Rated,4"], {}, [(1, None), (None, 30), (4, None)]),
        (["value", "1"], {"type": "rating"}, [(1, None)]),
        (["type,value", "rating,1"], {"map": ["value=value"]}, [(None, 1)]),
        (["type,quantity", "review,2"], {}, [(None, 2)]),
        (["value", "0", "0.0"], {}, [(None, None), (None, None)]),
        (["value", "0", "1"], {}, [(None, 0), (None, 1)]),
        (
            ["type,value", "click,0", "watch,0", "watch,9", "miss,0"],
            {},
            [(None, None), (None, 0), (None, 9), (None, 0)],
        ),
        (["FeedbackType,Timestamp,Value", "read,,0", "read,,9"], {}, [(None, None), (None, 9)]),
        (["user_pseudo_id,event_name,value,quantity", "p,purchase,59.9,2"], {}, [(None, 2)]),
    ],
)
def test_values_are_quantities_ratings_or_not_set(parse_lines, lines, options, expected):
    table = parse_lines("events", f"user_id,item_id,{lines[0]}", *(f"u,i,{line}" for line in lines[1:]), **options)
    assert select_rows(table, "rating value") == expected


@pytest.mark.parametrize(("values", "is_noted"), [("54451", True), ("11121", False)])
def test_untyped_values_on_a_rating_scale_are_noted(parse_lines, values, is_noted):
    table = parse_lines("events", "user,item,value", *(f"u,i,{value}" for value in values))
    assert has_note(table, "--map value=rating") == is_noted


def test_more_specific_type_column_wins_only_with_a_known_type(parse_lines):
    table = parse_lines(
        "events", "user,item,type,event", "u,i,track,Song Saved", "u,i,movie,View", "u,i,buy,Black Friday"
    )
    assert select_rows(table, "type") == ["song saved", "view", "buy"]


@pytest.mark.parametrize(
    ("titles", "expected"), [("Up Up Jaws", ["Up", "Up", "Jaws"]), ("Great Bad Great", [None] * 3)]
)
def test_title_that_differs_within_an_item_is_a_headline(parse_lines, titles, expected):
    lines = (f"u,{item_id},5,{title}" for item_id, title in zip("aab", titles.split(), strict=True))
    assert select_rows(parse_lines("events", "user,item,rating,title", *lines), "title") == expected


def test_dotted_names_supply_only_the_fields_of_their_object(parse_lines):
    header = "user.id,user.created_at,product.id,product.rating,product.name,context.page.title,properties.quantity"
    table = parse_lines("events", header, "u,2024-01-15,i,4.5,Mug,Home,2")
    assert select_rows(table, "user_id item_id timestamp rating title value") == [("u", "i", None, None, "Mug", 2)]


def test_segment_events_have_one_product_or_a_list(parse_lines):
    message = {"type": "track", "anonymousId": "g", "messageId": "m", "context": {"page": {"title": "Shop"}}}
    products = [{"product_id": "a", "sku": "A", "name": "Mug", "price": 3, "quantity": 2}, {"product_id": "b"}]
    table = parse_lines(
        "events",
        message | {"event": "Product Viewed", "properties": {"product_id": "a", "name": "Mug", "price": 3, "value": 3}},
        message
        | {
            "event": "Order Completed",
            "userId": "u",
            "properties": {"order_id": "1", "value": 9, "products": products},
        },
        message | {"type": "identify", "userId": "u", "traits": {"email": "ann@example.com"}},
    )
    assert select_rows(table, "user_id item_id type value price title basket_id") == [
        ("g", "a", "product viewed", None, 3, "Mug", None),
        ("u", "a", "order completed", 2, 3, "Mug", "1"),
        ("u", "b", "order completed", None, None, None, "1"),
    ]


def test_orders_from_a_shops_api_name_the_product_rather_than_the_line(parse_lines):
    order = {
        "id": 5,
        "customer_id": 0,
        "billing": {"email": "ann@example.com"},
        "date_created_gmt": "2024-01-15T12:00:00",
    }
    order["line_items"] = [{"id": 900, "product_id": 11, "name": "Mug", "quantity": 2, "price": 3}]
    table = parse_lines("events", order | {"status": "completed"}, order | {"status": "refunded"})
    assert select_rows(table, "user_id item_id value timestamp title") == [("ann@example.com", "11", 2, NOON, "Mug")]


def test_staff_member_of_a_shopify_order_is_not_its_user(parse_lines):
    order = {"user_id": 1, "customer": {"id": 77}, "financial_status": "paid", "line_items": [{"id": 900, "sku": "A"}]}
    assert select_rows(parse_lines("events", order), "user_id item_id") == [("77", "A")]


def test_objects_are_not_stored_as_titles_or_categories(parse_lines):
    item = {"id": "a", "title": {"en": "Mug"}, "categories": [{"id": 1, "name": "Kitchen"}]}
    assert select_rows(parse_lines("items", item), "title categories") == [(None, ["Kitchen"])]
    assert select_rows(parse_lines("items", item, map=["title.en=title"]), "title") == ["Mug"]


def test_metarank_log_yields_each_kind_of_record(parse_lines):
    def build_message(event, **values):
        return {"event": event, "id": "e", "timestamp": "1705320000000"} | values

    messages = [
        build_message("item", item="a", fields=[{"name": "price", "value": 3}, {"name": "colour", "value": "red"}]),
        build_message("user", user="u", fields=[{"name": "age", "value": 33}]),
        build_message("ranking", user="u", items=[{"id": "a"}, {"id": "b"}]),
        build_message("interaction", user="u", item="a", type="purchase", fields=[{"name": "count", "value": 2}]),
    ]
    assert select_rows(parse_lines("events", *messages), "user_id item_id type value") == [("u", "a", "purchase", 2)]
    assert select_rows(parse_lines("items", *messages), "item_id price attributes") == [("a", 3, '{"colour":"red"}')]
    assert select_rows(parse_lines("users", *messages), "user_id attributes") == [("u", '{"age":33}')]


def test_second_id_column_fills_empty_cells(parse_lines):
    table = parse_lines(
        "events", "user_id,anonymous_id,email,product_id,sku", "1,1E+18,,7,", "null,g1,,,A", ",g2,ann@example.com,8,B"
    )
    assert select_rows(table, "user_id item_id") == [("1", "7"), ("g1", "A"), ("ann@example.com", "8")]
    assert table.column_targets["anonymous_id"] == "user_id"


def test_second_id_column_is_not_used_if_its_numbers_could_collide(parse_lines):
    lines = ["user_id,visitor_id,item", "1,,a", "9,,a", ",5,a"]
    table = parse_lines("events", *lines)
    assert get_skipped_lines(table) == {"no user_id": [4]}
    assert has_note(table, "--map user_id=user_id --map visitor_id=user_id")
    table = parse_lines("events", *lines, map=["user_id=user_id", "visitor_id=user_id"])
    assert select_rows(table, "user_id") == ["1", "9", "5"]


@pytest.mark.parametrize(("emails", "expected"), [("a@ a@", ["0", "0"]), ("a@ b@", ["a@", "b@"])])
def test_user_zero_is_a_guest_if_it_has_several_addresses(parse_lines, emails, expected):
    table = parse_lines("events", "customer_id,email,sku", *(f"0,{email},a" for email in emails.split()))
    assert select_rows(table, "user_id") == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['="007"', "'008", "'u9'", '"""10"""'], ["007", "008", "u9", "10"]),
        (["'ann'", "'bob'"], ["ann", "bob"]),
        (["'Heroes'", "Low", "None"], ["'Heroes'", "Low", "None"]),
        (["u1", "None", "undefined", "(not set)", "00000000-0000-0000-0000-000000000000"], ["u1"]),
        (["{A1B2}", "[unknown]", "{'id': 1}", "[1]", "[object Object]"], ["{A1B2}", "[unknown]"]),
    ],
)
def test_ids_lose_quotes_and_are_never_placeholders_or_objects(parse_lines, cells, expected):
    assert select_rows(parse_lines("events", "user,item", *(f"{cell},a" for cell in cells)), "user_id") == expected


@pytest.mark.parametrize(
    ("user_id", "row_count", "is_noted"), [("0", 5, True), ("u", 5, False), ("u", 40, True), ("0", 2, False)]
)
def test_user_id_with_an_implausible_share_is_noted(parse_lines, user_id, row_count, is_noted):
    table = parse_lines("events", "user,item", *(f"u{index},a" for index in range(30)), *[f"{user_id},a"] * row_count)
    assert has_note(table, f"namely '{user_id}', has about {row_count / (row_count + 30):.0%}") == is_noted


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-15 14:00:00 +0200 CEST",
        "2024-01-15 20:00:00 +0800 +08",
        "2024-01-15 12:00:00 +0000 UTC m=+0.003",
        "2024-01-15T13:00:00+01:00[Europe/Paris]",
        "Mon Jan 15 2024 13:00:00 GMT+0100 (Central European Standard Time)",
        "2024-01-15 7:00 AM EST",
    ],
)
def test_zone_names_are_read(parse_lines, cell):
    assert select_rows(parse_lines("events", "user,item,time", f"u,i,{cell}"), "timestamp") == [NOON]


def test_ambiguous_zone_name_skips_its_row(parse_lines):
    table = parse_lines("events", "user,item,time", "u,i,", "u,i,2024-01-15 12:00 IST")
    assert get_skipped_lines(table) == {"timestamp is not a time": [3]}


def test_placeholder_dates_of_items_are_empty(parse_lines):
    table = parse_lines(
        "items", "id,released,expires", "a,1900-01-01 00:00:00+01,1970-01-01", "b,1900,0001-01-01T00:00+08:00"
    )
    assert select_rows(table, "released_at expires_at") == [(None, None), (-2208988800, None)]


def test_unreadable_cell_skips_its_row_only_if_it_changes_the_meaning(parse_lines):
    table = parse_lines(
        "items", "id,price,year,expires,available", "a,ask,soon,,", "b,9 CZK,,soon,", "c,,,,ask", "d,9 CZK,,,"
    )
    assert select_rows(table, "item_id price") == [("a", None), ("d", 9)]
    assert get_skipped_lines(table) == {"expires_at is not a time": [3], "available is not true or false": [4]}
    assert has_note(table, r"price is not a number, such as 'ask' \(line 2\)")


@pytest.mark.parametrize(
    ("kind", "lines", "column"),
    [
        ("items", ["user_id,item_id,rating", "u,a,5"], "user_id"),
        ("items", ["id,user,sku,channel", "1,u,a,web", "2,v,a,web"], "user"),
        ("items", ["order_id,email,sku,quantity,product_name", "1,ann@example.com,a,1,Mug"], "email"),
        ("items", ["user_id,item_id,timestamp,session", "u,a,1705320000,s"], "user_id"),
        ("items", ["user_id,item_id,event,title", "u,a,view,Mug"], "user_id"),
        ("users", ["user_id,item_id,channel", "u,a,web", "u,b,web"], "item_id"),
    ],
)
def test_events_are_rejected_as_items_or_users(parse_lines, kind, lines, column):
    with pytest.raises(InvalidInput, match=f"look like events rather than {kind}.*--map {column}=attribute"):
        parse_lines(kind, *lines)
    assert len(parse_lines(kind, *lines, map=[f"{column}=attribute"]).rows) == len(lines) - 1


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("items", ["item_id,user_id,title,created_at", "a,seller,Mug,2024-01-15", "b,seller,Cup,2024-01-15"]),
        ("users", ["user_id,product,created_at", "u,basic,2024-01-15", "v,basic,2024-01-15"]),
    ],
)
def test_records_that_name_one_seller_or_plan_are_accepted(parse_lines, kind, lines):
    assert len(parse_lines(kind, *lines).rows) == 2
