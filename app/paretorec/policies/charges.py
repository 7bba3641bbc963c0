"""Detects the entries of a sales export that are postage, fees or adjustments rather than products.

A detected item is excluded from training and from every list, so an ambiguous word needs further evidence.
"""

import re

_NOUN = (
    r"postage|shipping|delivery|freight|carriage|handling|packing|fees?|(?:sur)?charges?|commission"
    r"|adjustments?|rounding|discounts?|vat|tax|bad debt"
)
_QUALIFIER = (
    r"next|same|day|standard|express|economy|priority|tracked|overnight|ground|free|flat|rate|extra|additional"
    r"|home|local|domestic|international|uk|eu|us|ups|usps|dhl|dpd|fedex|royal|mail|courier|return|and"
    r"|bank|card|payment|service|transaction|sales|staff|order|price|manual|adjust"
)
_AMBIGUOUS_WORD = r"manual|samples?|tips?|deposit|coupon"

_KEYWORD = re.compile(rf"post|ship|debt|{_NOUN}|{_AMBIGUOUS_WORD}")
_CHARGE_NAME = re.compile(
    r"(?:postage|shipping|delivery|freight|fees?|surcharges?|discounts?|vat|tax|bad debt"
    rf"|(?:(?:{_QUALIFIER}|{_NOUN}) ){{1,4}}(?:{_NOUN})"
    r"|(?!(?:the|a|no|la|die) )(?:\w+ ){1,2}(?:postage|fees?|surcharges?))(?: costs?)?"
)
"""Matches names that need no further evidence, such as "next day carriage", but not "baby carriage"."""
_UNPRICED_CHARGE_WORD = re.compile(r"\b(?:postage|shipping|discounts?|fees?)\b")
"""Free shipping and discounts have no positive price. Neither have films and songs, which may be called "Delivery"."""
_CHARGE_WORD = re.compile(rf"{_NOUN}|{_AMBIGUOUS_WORD}")
_MNEMONIC_ID = re.compile(r"[A-Z]+\d?|[a-z]")
_ISBN = re.compile(r"97[89]\d{10}|\d{9}[\dX]")
_RELEASE_YEAR = re.compile(r"\((?:19|20)\d\d\)")
_SHIPPING_IDS = ("POST", "SHIP")


def is_charge(item_id: str, title: str | None, price: float | None) -> bool:
    """Return whether `item_id` is a charge, given the `title` and positive `price` from its sales lines, if any."""
    if (title is None and price is None) or not _KEYWORD.search(f"{item_id} {title or ''}".lower()):
        return False
    if _ISBN.fullmatch(item_id.replace("-", "")) or _RELEASE_YEAR.search(title or ""):  # a book or a film
        return False
    words = _split_words(title or "")
    for name in (" ".join(words), " ".join(_split_words(item_id))):
        if _CHARGE_NAME.fullmatch(name) and (price is not None or _UNPRICED_CHARGE_WORD.search(name)):
            return True
    return price is not None and _has_charge_mnemonic(item_id, words)


def _split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without digits, punctuation or a parenthesised suffix."""
    return re.findall(r"[^\W\d_]+", text.lower().partition("(")[0])


def _has_charge_mnemonic(item_id: str, title_words: list[str]) -> bool:
    """Return whether `item_id` abbreviates a charge's title, such as M for "Manual". Product ids are SKUs."""
    if item_id in _SHIPPING_IDS:
        return not title_words or any(map(_CHARGE_WORD.fullmatch, title_words))
    if not (title_words and _MNEMONIC_ID.fullmatch(item_id) and _CHARGE_WORD.fullmatch(title_words[-1])):
        return False
    letters = item_id.lower().rstrip("0123456789")
    if len(title_words) == 1:
        return title_words[0].startswith(letters)
    return title_words[0] == letters and title_words[-1] in ("commission", "adjustment")
