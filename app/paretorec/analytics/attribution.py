"""Decides which list an event belongs to, and what it adds to that list's totals. Performs no I/O.

A click or a purchase belongs to the first of:

1. the list that its `request_id` names;
2. for a purchase, the list of the user's latest attributed click on the item within the window;
3. the latest list within the window that showed the item to the user.

A return belongs to the list of the purchase that it reverses.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from paretorec.ranking.history import FALLBACK_TYPE
from paretorec.settings import EventType
from paretorec.store.attributions import Action, Attribution, CandidateEvent

UNTYPED_EVENT = EventType()
_get_user_and_item = attrgetter("user_key", "item_key")


@dataclass
class _Purchase:
    impression_id: int | None
    unit_price: float
    unreturned_quantity: float


def classify_event(event: CandidateEvent, event_types: Mapping[str, EventType]) -> Action | None:
    """Return the action of `event`, or None if it shows no interest, as an `impression` or a `dislike` does not."""
    event_type = UNTYPED_EVENT if event.type is None else event_types.get(event.type, event_types[FALLBACK_TYPE])
    if event_type.returns or event.quantity < 0:
        return "return"
    if event_type.weight <= 0 or event.quantity == 0:
        return None
    return "purchase" if event_type.buys else "click"


def attribute_events(
    events: Iterable[CandidateEvent],
    stored_attributions: Mapping[int, Attribution],
    pending_ids: Collection[int],
    event_types: Mapping[str, EventType],
    window_seconds: float,
) -> dict[int, Attribution]:
    """Return the attribution of each of `events` that has one, by event id.

    `events` must include, for each purchase or return in `pending_ids`, all of that user's events on that item. Clicks
    and purchases that are not in `pending_ids` keep their entry in `stored_attributions`, or their lack of one.
    """
    ordered_events = sorted(events, key=lambda event: (*_get_user_and_item(event), event.time or 0, event.id))
    return {
        attribution.event_id: attribution
        for _, item_events in groupby(ordered_events, _get_user_and_item)
        for attribution in _replay_events(item_events, stored_attributions, pending_ids, event_types, window_seconds)
    }


def _replay_events(
    events: Iterable[CandidateEvent],
    stored_attributions: Mapping[int, Attribution],
    pending_ids: Collection[int],
    event_types: Mapping[str, EventType],
    window_seconds: float,
) -> Iterator[Attribution]:
    """Yield the attributions of `events`, which are one user's events on one item, oldest first."""
    purchases: list[_Purchase] = []
    clicked_list_id, click_time = None, 0.0
    for event in events:
        if (action := classify_event(event, event_types)) is None:
            continue
        if action == "return":
            attribution = _reverse_purchases(event, purchases)
        elif event.id not in pending_ids:
            attribution = stored_attributions.get(event.id)
        else:
            follows_click = action == "purchase" and (event.time or 0) - click_time <= window_seconds
            impression_id = event.named_list_id or (follows_click and clicked_list_id) or event.shown_list_id
            attribution = _build_attribution(event, action, impression_id, stored_attributions.get(event.id))
        if action == "purchase":
            unit_price = attribution.revenue / attribution.quantity if attribution else 0.0
            purchases.append(_Purchase(attribution.impression_id if attribution else None, unit_price, event.quantity))
        elif action == "click" and attribution:
            clicked_list_id, click_time = attribution.impression_id, event.time or 0
        if attribution:
            yield attribution


def _build_attribution(
    event: CandidateEvent, action: Action, impression_id: int | None, stored: Attribution | None
) -> Attribution | None:
    if not impression_id:
        return None
    if action == "click":
        revenue = 0.0
    elif event.price is None and stored and (stored.item_key, stored.action) == (event.item_key, action):
        # An event that is read again keeps the catalogue price that it was first counted at.
        revenue = stored.revenue * (event.quantity / stored.quantity)
    else:
        revenue = event.quantity * event.unit_price
    return Attribution(event.id, impression_id, event.item_key, action, event.quantity, revenue)


def _reverse_purchases(event: CandidateEvent, purchases: list[_Purchase]) -> Attribution | None:
    """Remove the returned units from `purchases`, latest first. Return None if none of those was attributed."""
    remaining_quantity, attributed_quantity, revenue, impression_id = abs(event.quantity), 0.0, 0.0, None
    while remaining_quantity > 0 and purchases:
        purchase = purchases[-1]
        quantity = min(remaining_quantity, purchase.unreturned_quantity)
        remaining_quantity -= quantity
        purchase.unreturned_quantity -= quantity
        if purchase.unreturned_quantity <= 0:
            purchases.pop()
        if purchase.impression_id:
            impression_id = impression_id or purchase.impression_id
            attributed_quantity += quantity
            revenue += quantity * (purchase.unit_price if event.price is None else event.price)
    if not impression_id:
        return None
    return Attribution(event.id, impression_id, event.item_key, "return", -attributed_quantity, -revenue)
