"""What each platform's exports need beyond the usual names in `column_names`. A platform is data: no code names one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from paretorec.schemas.import_options import RecordKind

RowPattern = Mapping[str, str]
"""By alias list, a regular expression for the whole cell in lower case. A missing cell is empty. All must match."""

IMAGE_ROW_REASON = "row with only an image"
OTHER_KIND_REASON = "record of another kind"


@dataclass(frozen=True)
class Platform:
    """One platform's export of one kind of record. Columns are given as keys or alias lists."""

    name: str
    kind: RecordKind
    signatures: tuple[str, ...] = ()
    """The platform applies to a source that has all the keys of one of these."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """By field, further columns. They supply it where its usual column is missing, or empty in a row."""
    ignored: str = ""
    """The columns whose names are misleading."""
    skipped_rows: Mapping[str, RowPattern] = field(default_factory=dict)
    """By reason, the rows that are not records."""
    unavailable_rows: Mapping[str, RowPattern] = field(default_factory=dict)
    """By description, the items that are not on sale."""
    product_key: str = ""
    """The column that the variants of a product share. Only the first of their rows describes the product."""
    item_name: str = ""
    """The column that serves as `item_id` if no row has one."""
    note: str = ""
    has_sparse_orders: bool = False
    """Whether an order's time and status may be on its first line only, even if its other lines name the user."""
    is_user_zero_guest: bool = False
    is_value_zero_unset: bool = False
    has_comma_separated_categories: bool = False
    is_verbatim: bool = False
    """Whether every cell is a real value, so that none is taken for a placeholder."""


_WOOCOMMERCE_ORDER_ALIASES = {
    "timestamp": "datecreatedgmt datecreated",
    "value": "itemquantity productqty",
    "price": "itemcost",
    "title": "name",
}
_METARANK_SIGNATURES = ("event id timestamp item", "event id timestamp user")

PLATFORMS = (
    Platform("paretorec", "events", ("userid itemid type rating value timestamp eventid requestid",), is_verbatim=True),
    Platform("paretorec", "items", ("itemid categories releasedat expiresat available attributes",), is_verbatim=True),
    Platform("paretorec", "users", ("userid attributes",), is_verbatim=True),
    Platform(
        "Shopify",
        "events",
        ("name lineitemquantity", "name lineitemsku"),
        aliases={"basket_id": "name", "user_id": "phone"},
        ignored="receiptnumber deviceid",
        item_name="lineitemname",
        has_sparse_orders=True,
    ),
    Platform(
        "Shopify", "events", ("financialstatus lineitemssku",), ignored="userid deviceid"
    ),  # the staff's and till's
    Platform(
        "Shopify",
        "items",
        ("handle variantsku", "handle variantprice", "handle option1value", "urlhandle title"),
        aliases={"item_id": "handle urlhandle", "categories": "type"},
        skipped_rows={IMAGE_ROW_REASON: dict.fromkeys(("title", "variantsku sku", "variantprice price"), "")},
        unavailable_rows={
            "sold out": {
                "variantinventoryqty inventoryquantity": r"0|-\d+",
                "variantinventorytracker inventorytracker": ".+",
                "variantinventorypolicy continuesellingwhenoutofstock": "deny|false",
            }
        },
        product_key="handle urlhandle",
    ),
    Platform(
        "Shopify",
        "users",
        ("customerid email acceptsemailmarketing",),
        note="Shopify's export of orders identifies customers by e-mail. To match it, pass --map Email=user_id.",
    ),
    Platform(
        "WooCommerce",
        "events",
        ("orderid itemproductid",),
        aliases=_WOOCOMMERCE_ORDER_ALIASES | {"item_id": "itemproductid"},
        ignored="itemid itemsku",
        is_user_zero_guest=True,
    ),
    Platform(
        "WooCommerce",
        "events",
        ("billingemail", "orderstatus ordernumber itemcost", "orderitemid productqty"),
        aliases=_WOOCOMMERCE_ORDER_ALIASES,
        is_user_zero_guest=True,
    ),
    Platform(
        "WooCommerce",
        "items",
        ("regularprice type", "regularprice published", "visibilityincatalog"),
        aliases={"price": "saleprice"},
        unavailable_rows={"pending review": {"published": "2"}},
        note="If your events name products by SKU, pass --map SKU=item_id.",
        has_comma_separated_categories=True,
    ),
    Platform(
        "Google Merchant",
        "items",
        ("id availability link", "id availability producttype", "id googleproductcategory", "offerid"),
        aliases={"item_id": "offerid", "categories": "producttype producttypes googleproductcategory"},
    ),
    Platform(
        "Google Analytics 4",
        "events",
        ("userpseudoid eventname",),
        ignored="value eventvalue",  # the revenue of the whole event
        is_value_zero_unset=True,
    ),
    Platform(
        "Segment",
        "events",
        ("event messageid", "event anonymousid", "event originaltimestamp"),
        aliases={"item_id": "propertiesid", "timestamp": "originaltimestamp sentat receivedat", "title": "name"},
        ignored="propertiesvalue title",  # the revenue of the whole event, and a page's title
    ),
    Platform("Gorse", "events", ("feedbacktype timestamp",), is_value_zero_unset=True),
    Platform(
        "Gorse", "items", ("itemid ishidden timestamp",), aliases={"released_at": "timestamp", "title": "comment"}
    ),
    Platform(
        "Metarank",
        "events",
        ("event id timestamp type user item",),
        skipped_rows={OTHER_KIND_REASON: {"event": "item|metadata|user|ranking"}},
    ),
    Platform(
        "Metarank",
        "items",
        _METARANK_SIGNATURES,
        ignored="id event timestamp",
        skipped_rows={OTHER_KIND_REASON: {"event": "user|ranking|interaction"}},
    ),
    Platform(
        "Metarank",
        "users",
        _METARANK_SIGNATURES,
        ignored="id event timestamp",
        skipped_rows={OTHER_KIND_REASON: {"event": "item|metadata|ranking|interaction"}},
    ),
    Platform(
        "product reviews",
        "events",
        ("reviewid", "body", "reviewtext", "reviewbody", "verifiedpurchase", "rating text", "rating review"),
        ignored="title description",
    ),
)


def detect_platform(kind: RecordKind, keys: Collection[str]) -> Platform:
    """Return the first of `PLATFORMS` that a source of `kind` with the column `keys` matches, or an empty platform."""
    for platform in PLATFORMS:
        if platform.kind == kind and any(all(key in keys for key in text.split()) for text in platform.signatures):
            return platform
    return Platform("", kind)


def list_platform_keys(kind: RecordKind) -> set[str]:
    """Return the key of every column that a platform needs for records of `kind`."""
    keys: set[str] = set()
    for platform in PLATFORMS:
        if platform.kind == kind:
            patterns = [*platform.skipped_rows.values(), *platform.unavailable_rows.values()]
            alias_lists = [*platform.signatures, *platform.aliases.values(), platform.product_key, platform.item_name]
            keys.update(" ".join(alias_lists + [aliases for pattern in patterns for aliases in pattern]).split())
    return keys
