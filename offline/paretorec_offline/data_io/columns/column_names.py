"""The usual names of each field's column, and the reduction of a column's name to keys that compare with them.

An alias list is a string of keys, separated by spaces, in order of precedence. `platforms` adds to these lists.
"""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache

from paretorec.schemas.import_options import RecordKind
from paretorec.store.schema import MAX_ID_LENGTH

_PERSON_ID_ALIASES = "userid customerid visitorid clientid memberid"
_USER_ID_ALIASES = f"{_PERSON_ID_ALIASES} reviewerid accountid profileid shopperid uid custid customerno"
_USER_ALIASES = "customernumber user customer visitor client member username personid buyerid customeruser"
_EMAIL_ALIASES = "email customeremail useremail billingemail buyeremail contactemail emailaddress"
_ANONYMOUS_ID_ALIASES = "anonymousid anonid userpseudoid guestid distinctid deviceid cookieid fullvisitorid"
_ITEM_ID_ALIASES = "itemid productid movieid articleid bookid trackid songid videoid contentid gameid iid"
_SKU_ALIASES = "stockcode sku productsku variantsku lineitemsku itemcode productcode itemno itemnumber asin"
_ITEM_CODE_ALIASES = f"{_SKU_ALIASES} parentasin isbn artistid"
_ITEM_ALIASES = "item product movie article book track song artist"
_OTHER_CODE_ALIASES = "itemsku variantid isbn13 gtin ean upc"
_TITLE_ALIASES = "productname itemname producttitle itemtitle movietitle booktitle lineitemname"
_PRICE_ALIASES = "price unitprice itemprice productprice variantprice lineitemprice"
ELEMENT_ID_KEY = "elementid"
"""The key of `id` in a list of products."""

# A new alias of an event's type, rating, value or timestamp would change the identity of rows that are already stored.
FIELD_ALIASES: dict[RecordKind, dict[str, str]] = {
    "events": {
        "user_id": f"{_USER_ID_ALIASES} {_USER_ALIASES} {_EMAIL_ALIASES} {_ANONYMOUS_ID_ALIASES} sessionid",
        "item_id": f"{_ITEM_ID_ALIASES} {ELEMENT_ID_KEY} {_ITEM_CODE_ALIASES} {_ITEM_ALIASES} {_OTHER_CODE_ALIASES}",
        "type": "type eventtype event eventname action interactiontype feedbacktype behavior behaviour behaviortype",
        "rating": "rating stars starrating bookrating overall score",
        "value": "value quantity qty units plays playcount listencount count weight eventvalue lineitemquantity",
        "timestamp": "timestamp datetime eventtime eventtimestamp ts unixtime unixreviewtime invoicedate orderdate "
        "purchasedate transactiondate eventdate createdat occurredat date time",
        "event_id": "eventid",
        "request_id": "requestid",
        "price": _PRICE_ALIASES,
        "basket_id": "basketid orderid ordernumber orderno invoiceno invoicenumber invoiceid invoice receiptid "
        "receiptno receiptnumber transactionid",
        "title": f"{_TITLE_ALIASES} title description productdescription",
    },
    "items": {
        "item_id": f"{_ITEM_ID_ALIASES} id {_ITEM_CODE_ALIASES} {_ITEM_ALIASES} {_OTHER_CODE_ALIASES}",
        "title": f"title {_TITLE_ALIASES} name description",
        "categories": "categories category genres genre productcategory categoryname productcategories categoryl1 "
        "category1 itemcategory",
        "price": f"{_PRICE_ALIASES} regularprice retailprice sellingprice listprice saleprice pricevalue priceamount",
        "released_at": "releasedat releasedate released launchdate launchedat publishedat publishdate publicationdate "
        "releaseyear yearofpublication year datepublished publisheddate yearpublished publicationyear "
        "creationtimestamp",
        "expires_at": "expiresat expires expirydate expiry expirationdate",
        "available": "available isavailable instock availability active isactive",
        "attributes": "attributes",
    },
    "users": {
        "user_id": f"{_USER_ID_ALIASES} id {_USER_ALIASES} {_EMAIL_ALIASES} {_ANONYMOUS_ID_ALIASES}",
        "attributes": "attributes",
    },
}
ORDER_STATUS_ALIASES = "financialstatus orderstatus orderstate paymentstatus transactionstatus cancelledat canceledat"
"""The columns that describe a whole order, so that its first line may be the only one to fill them."""
ROLE_ALIASES: dict[RecordKind, dict[str, str]] = {
    "events": {
        "status": "financialstatus orderstatus orderstate paymentstatus transactionstatus status poststatus state",
        "cancelled": "cancelledat canceledat cancelled canceled iscancelled iscanceled refunded isrefunded",
    },
    "items": {
        "status": "status productstatus itemstatus poststatus stockstatus visibility visibilityincatalog "
        "catalogvisibility",
        "published": "published ispublished publishedononlinestore visible isvisible enabled isenabled active isactive "
        "instock",
        "hidden": "hidden ishidden draft isdraft archived isarchived archivedat deleted isdeleted deletedat "
        "discontinued isdiscontinued disabled isdisabled",
        "parent": "parent parentid parentsku",
    },
    "users": {},
}
"""The columns that are not stored as a field, but change what their row means. Every match applies."""
SECONDARY_ALIASES = {
    "user_id": f"{_PERSON_ID_ALIASES} shopperid {_EMAIL_ALIASES} {_ANONYMOUS_ID_ALIASES}",
    "item_id": f"itemid productid {ELEMENT_ID_KEY} {_SKU_ALIASES} isbn {_OTHER_CODE_ALIASES}",
    "type": "eventtype event eventname action",
    "categories": "categoryl2 categoryl3 categoryl4 category2 category3 itemcategory2 itemcategory3",
}
"""The columns that supplement a field's first column."""
CATEGORY_LEVEL_KEYS = {"categoryl1", "category1", "itemcategory"}
GENERIC_VALUE_KEYS = {"value", "eventvalue"}
WORD_ID_KEYS = set(f"{_USER_ALIASES} {_ITEM_ALIASES}".split())
"""The aliases of ids that also name ordinary attributes."""

_ENVELOPE_KEYS = {"properties", "eventproperties", "eventparams", "event", "data", "payload", "ecommerce", "fields"}
"""Objects whose members describe the record itself."""
_PRODUCT_MEMBERS = {key: key for key in f"itemid productid {_SKU_ALIASES} {_OTHER_CODE_ALIASES} quantity qty".split()}
_PRODUCT_MEMBERS |= {key: key for key in f"{_TITLE_ALIASES} {_PRICE_ALIASES}".split()}
_PRODUCT_MEMBERS |= {"name": "itemname", "title": "itemtitle"}
_USER_MEMBERS = {key: key for key in f"{_PERSON_ID_ALIASES} {_EMAIL_ALIASES} {_ANONYMOUS_ID_ALIASES}".split()}
_ORDER_MEMBERS = {key: key for key in f"{ORDER_STATUS_ALIASES} orderid ordernumber createdat".split()} | _USER_MEMBERS
_LINE_LIST_KEYS = ("lineitems", "lines", "orderitems", "orderlines")  # their `id` is the line's, not the product's
_PRODUCT_LIST_KEYS = ("items", "products", "contents")
_MEMBERS_BY_OBJECT = (
    dict.fromkeys(_LINE_LIST_KEYS, _PRODUCT_MEMBERS)
    | dict.fromkeys(_PRODUCT_LIST_KEYS, _PRODUCT_MEMBERS | {"id": ELEMENT_ID_KEY})
    | dict.fromkeys(("item", "product"), _PRODUCT_MEMBERS | {"id": "productid"})
    | dict.fromkeys(("user", "actor", "traits"), _USER_MEMBERS | {"id": "userid"})
    | {"customer": _USER_MEMBERS | {"id": "customerid"}}
    | {"order": _ORDER_MEMBERS | {"id": "orderid", "status": "orderstatus"}}
)
"""By the key of a nested object, the key of each member that can be a field. `product.rating` is not the event's."""


class Nesting(IntEnum):
    """Where a key occurs in a record, in order of precedence."""

    PRODUCT_LIST = 0
    TOP_LEVEL = 1
    OBJECT = 2


def strip_type_suffix(name: str) -> str:
    """Return `name` without a RecBole type suffix, as in `item_id:token`."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip())


@lru_cache(10_000)
def normalise_name(name: str) -> str:
    """Return `name` in lower case, without punctuation, a bracketed unit or a product feed's prefix `g:`."""
    if len(name) > MAX_ID_LENGTH:  # the pattern takes quadratic time
        return name
    folded = unicodedata.normalize("NFKC", strip_type_suffix(name)).casefold()
    return re.sub(r"^g:|(?<=.)[(\[].*[)\]]$|[\W_]", "", folded)


def derive_keys(kind: RecordKind, name: str) -> dict[str, Nesting]:
    """Return the keys under which the column `name`, which may be a dotted path, matches aliases."""
    keys = {normalise_name(name): Nesting.TOP_LEVEL}
    if "." not in name or len(name) > MAX_ID_LENGTH:
        return keys
    *parents, member = map(normalise_name, name.split("."))
    parents = [parent for parent in parents if parent not in _ENVELOPE_KEYS]
    if not parents:
        keys.setdefault(member, Nesting.OBJECT)
    elif kind == "events" and (key := _MEMBERS_BY_OBJECT.get(parents[-1], {}).get(member)):
        is_in_list = any(parent in _LINE_LIST_KEYS + _PRODUCT_LIST_KEYS for parent in parents)
        keys.setdefault(key, Nesting.PRODUCT_LIST if is_in_list else Nesting.OBJECT)
    return keys
