"""Simulated shoppers, who respond to a server's lists according to preferences that the server never receives.

In one visit a shopper views two items, requests a list, and then clicks and buys each listed item independently. The
probabilities are explicit, so the true effect of any change to the lists can be computed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx
import numpy as np

from paretorec_offline.demo.shop import DEPARTMENT_WEIGHTS, PRICE_ELASTICITY, FloatArray, IntArray, Shop

VIEWS_PER_VISIT = 2
OTHER_DEPARTMENT_AFFINITY = 0.03
OTHER_STYLE_AFFINITY = 0.25
MAX_CLICK_PROBABILITY = 0.4
"""For the first item of a list, if it is in the shopper's first department and in their style."""
MEDIAN_PURCHASE_PROBABILITY = 0.3
"""After a click on an item of the median price."""


class ResponseProbabilities(NamedTuple):
    """Each field is `float64[listed items]`."""

    click: FloatArray
    purchase: FloatArray
    """Unconditional. Every purchase follows a click."""
    prices: FloatArray


class Shoppers:
    """The users of `shop`, followed by any number of newcomers. Each newcomer shares one user's preferences."""

    def __init__(self, shop: Shop, rng: np.random.Generator) -> None:
        self._rng = rng
        self._user_ids: list[str] = shop.preferences["user_id"].to_list()
        self._item_ids: list[str] = shop.items["item_id"].to_list()
        self._item_indices = {item_id: index for index, item_id in enumerate(self._item_ids)}
        self._prices = shop.items["price"].to_numpy()
        price_factors = (self._prices / np.median(self._prices)) ** PRICE_ELASTICITY
        self._purchase_probabilities = MEDIAN_PURCHASE_PROBABILITY * price_factors
        self._affinities = _compute_affinities(shop)

    def get_user_id(self, shopper: int) -> str:
        return self._user_ids[shopper] if shopper < len(self._user_ids) else f"simulated-{shopper}"

    def compute_probabilities(self, shopper: int, item_ids: Sequence[str]) -> ResponseProbabilities:
        """Return how `shopper` responds to the list `item_ids`. They ignore any item that is not the shop's."""
        items = np.array([self._item_indices.get(item_id, -1) for item_id in item_ids], np.int64)
        rank_discounts = 1 / np.log2(np.arange(len(items)) + 2)
        click = MAX_CLICK_PROBABILITY * rank_discounts * self._get_affinities(shopper)[items] * (items >= 0)
        return ResponseProbabilities(click, click * self._purchase_probabilities[items], self._prices[items])

    def send_visits(self, client: httpx.Client, shoppers: IntArray, scenario: str | None = None) -> None:
        """Simulate a visit to `scenario` by each of `shoppers` (`int64[visits]`)."""
        self.send_views(client, shoppers)
        self.send_responses(client, shoppers, self.fetch_lists(client, shoppers, scenario=scenario))

    def send_views(self, client: httpx.Client, shoppers: IntArray) -> None:
        """Send the views that precede a list. They are all that the server knows of a newcomer."""
        events: list[dict[str, Any]] = []
        for shopper in shoppers.tolist():
            affinities = self._get_affinities(shopper)
            items = self._rng.choice(len(affinities), VIEWS_PER_VISIT, p=affinities / affinities.sum())
            user_id = self.get_user_id(shopper)
            events += ({"user_id": user_id, "item_id": self._item_ids[item], "type": "view"} for item in items)
        client.post("/v1/events", json=events).raise_for_status()

    def fetch_lists(self, client: httpx.Client, shoppers: IntArray, **fields: Any) -> list[dict[str, Any]]:
        """Return a response for each of `shoppers`, to a request with `fields`."""
        body = {"user_ids": [*map(self.get_user_id, shoppers.tolist())]} | fields
        return list(client.post("/v1/recommendations/batch", json=body).raise_for_status().json())

    def send_responses(self, client: httpx.Client, shoppers: IntArray, lists: Sequence[dict[str, Any]]) -> None:
        """Send each shopper's clicks and purchases on their entry of `lists`."""
        events: list[dict[str, Any]] = []
        for shopper, response in zip(shoppers.tolist(), lists, strict=True):
            item_ids = [item["item_id"] for item in response["items"]]
            click, purchase, prices = self.compute_probabilities(shopper, item_ids)
            samples = self._rng.random(len(item_ids))
            common_fields = {"user_id": self.get_user_id(shopper), "request_id": response["request_id"]}
            for rank in np.flatnonzero(samples < click):
                event = common_fields | {"item_id": item_ids[rank]}
                events.append(event | {"type": "click"})
                if samples[rank] < purchase[rank]:
                    events.append(event | {"type": "purchase", "price": float(prices[rank])})
        if events:
            client.post("/v1/events", json=events).raise_for_status()

    def _get_affinities(self, shopper: int) -> FloatArray:
        return np.asarray(self._affinities[shopper % len(self._user_ids)])


def _compute_affinities(shop: Shop) -> FloatArray:
    """Return `float64[users, items]`, from 0 to 1: each user's interest in each item."""
    item_departments = shop.items["categories"].list.first().to_numpy().astype(str)
    preferred_departments = np.array(shop.preferences["departments"].to_list())
    affinities = np.full((len(shop.preferences), len(shop.items)), OTHER_DEPARTMENT_AFFINITY)
    for departments, weight in zip(preferred_departments.T, DEPARTMENT_WEIGHTS, strict=True):
        affinities[departments[:, None] == item_departments] = weight / DEPARTMENT_WEIGHTS[0]
    is_preferred_style = shop.preferences["style"].to_numpy()[:, None] == shop.items["style"].to_numpy()
    affinities[~is_preferred_style] *= OTHER_STYLE_AFFINITY
    return affinities
