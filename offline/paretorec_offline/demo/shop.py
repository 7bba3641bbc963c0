"""A seeded simulation of one year of a homeware shop, at any size.

A funnel is one user's consecutive events on one item: a view, then possibly a cart, then possibly a purchase.
A group is one combination of department, style and product type, numbered in that order.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from paretorec.durations import SECONDS_PER_DAY
from paretorec.errors import InvalidInput
from paretorec_offline.data_io.exports.exporter import write_table
from paretorec_offline.demo.catalogue_data import AGE_GROUPS, COLOURS_BY_STYLE, DEPARTMENTS, HOME_AREAS

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]

PERIOD_SECONDS = 14 * SECONDS_PER_DAY
"""Demand is constant within a period."""
PERIOD_COUNT = 26
YEAR_SECONDS = PERIOD_COUNT * PERIOD_SECONDS
DEFAULT_END_TIMESTAMP = 1_767_225_600
"""2026-01-01T00:00:00Z."""
STYLE_COUNT = len(COLOURS_BY_STYLE)
PRODUCT_TYPE_COUNT = len(DEPARTMENTS[0].base_prices)
"""Per department."""
GROUP_COUNT = len(DEPARTMENTS) * STYLE_COUNT * PRODUCT_TYPE_COUNT
FINAL_STAGE_PROBABILITIES = {"view": 0.68, "cart": 0.1, "purchase": 0.22}
"""The probability that a funnel ends with each event type."""
DEPARTMENT_WEIGHTS = (0.55, 0.3, 0.15)
"""A user's relative interest in their three preferred departments."""
PRICE_ELASTICITY = -0.3


@dataclass(frozen=True)
class Shop:
    """Simulated tables. Timestamps are Unix seconds. Columns that are not record fields import as attributes."""

    events: pl.DataFrame
    items: pl.DataFrame
    users: pl.DataFrame
    preferences: pl.DataFrame
    """Each user's three `departments`, most preferred first, and `style`. They are never written or imported."""

    def add_basket_ids(self) -> Shop:
        """Return a copy in which the purchases of one user on one day share a `basket_id`."""
        order_numbers = pl.struct(day=pl.col("timestamp") // SECONDS_PER_DAY, user="user_id").rank("dense")
        basket_ids = pl.when(pl.col("type") == "purchase").then(pl.format("order-{}", order_numbers))
        return replace(self, events=self.events.with_columns(basket_id=basket_ids))

    def write_files(self, output_directory: Path | str, suffix: str = "csv") -> dict[str, Path]:
        """Write each table in the format that `suffix` names, and return the paths by record kind."""
        directory = Path(output_directory)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "README.txt").write_text("Simulated by paretorec. No product, brand, customer or sale is real.\n")
        paths = {kind: directory / f"{kind}.{suffix}" for kind in ("events", "items", "users")}
        for kind, path in paths.items():
            write_table(getattr(self, kind), path)
        return paths


@dataclass(frozen=True)
class _Catalogue:
    """The items, sorted by group."""

    groups: IntArray
    """`int64[items]`."""
    demand: FloatArray
    """`float64[periods, items]`."""
    seasonality: FloatArray
    """`float64[periods, departments]`."""
    table: pl.DataFrame


@dataclass(frozen=True)
class _Population:
    """The users, and their latent preferences."""

    preferred_departments: IntArray
    """`int64[users, 3]`, most preferred first."""
    preferred_styles: IntArray
    """`int64[users]`."""
    table: pl.DataFrame


def simulate_shop(
    user_count: int = 2000,
    item_count: int = 600,
    event_count: int = 50_000,
    seed: int = 0,
    end_timestamp: float = DEFAULT_END_TIMESTAMP,
) -> Shop:
    """Return a shop with exactly these numbers of users, items and events, in the year before `end_timestamp`.

    Every user has at least `min(2, event_count // user_count)` events. The rest follow a log-normal activity level.
    """
    if min(user_count, item_count, event_count) < 1:
        raise InvalidInput(f"Cannot simulate {user_count=}, {item_count=}, {event_count=}: the minimum is 1.")
    rng = np.random.default_rng(seed)
    start_timestamp = int(end_timestamp) // SECONDS_PER_DAY * SECONDS_PER_DAY - YEAR_SECONDS
    catalogue = _generate_catalogue(rng, item_count, start_timestamp)
    population = _generate_population(rng, user_count)
    event_table = _generate_events(rng, catalogue, population, event_count, start_timestamp)
    preferences = population.table.select(
        "user_id",
        departments=np.array([department.name for department in DEPARTMENTS])[population.preferred_departments],
        style=np.array(list(COLOURS_BY_STYLE))[population.preferred_styles],
    )
    return Shop(event_table, catalogue.table.sort("item_id"), population.table, preferences)


def _mark_run_starts(values: IntArray) -> NDArray[np.bool_]:
    """Return `bool[n]`, true at the first element of each run of equal `values` (non-negative `int64[n]`)."""
    return np.diff(values, prepend=-1).astype(bool)


def _compute_run_offsets(is_run_start: NDArray[np.bool_]) -> IntArray:
    """Return `int64[n]`: each element's distance from the latest true element of `is_run_start` (`bool[n]`)."""
    indices = np.arange(len(is_run_start))
    return indices - np.maximum.accumulate(np.where(is_run_start, indices, 0))


def _generate_catalogue(rng: np.random.Generator, item_count: int, start_timestamp: int) -> _Catalogue:
    groups = np.sort(np.resize(rng.permutation(GROUP_COUNT), item_count))
    departments, styles, product_types = np.unravel_index(groups, (len(DEPARTMENTS), STYLE_COUNT, PRODUCT_TYPE_COUNT))
    base_prices = np.array([list(department.base_prices.values()) for department in DEPARTMENTS])
    brands = rng.integers(3, size=item_count)
    brand_prices = base_prices[departments, product_types] * np.array([0.8, 1, 1.35])[brands]
    prices = np.ceil(brand_prices * rng.lognormal(0, 0.15, item_count)) - 0.01

    release_offsets = rng.integers(-2 * YEAR_SECONDS, YEAR_SECONDS - PERIOD_SECONDS, item_count)
    release_offsets = release_offsets // SECONDS_PER_DAY * SECONDS_PER_DAY
    release_offsets[rng.integers(item_count)] = -YEAR_SECONDS  # so that every period has an available item
    period_offsets = np.arange(PERIOD_COUNT)[:, None] * PERIOD_SECONDS
    age_days = (period_offsets - release_offsets) / SECONDS_PER_DAY
    peak_months = np.array([department.peak_month or np.nan for department in DEPARTMENTS])
    phases = (start_timestamp + period_offsets) / (365.25 * SECONDS_PER_DAY) - (peak_months - 0.5) / 12
    seasonality = np.exp(0.8 * np.nan_to_num(np.cos(2 * np.pi * phases)))
    popularity = rng.lognormal(0, 1.1, item_count) * prices**PRICE_ELASTICITY
    demand = popularity * seasonality[:, departments] * (1 + 3 * np.exp(-np.abs(age_days) / 45)) * (age_days >= 0)

    product_type_names = np.array([list(department.base_prices) for department in DEPARTMENTS])
    colours = np.array(list(COLOURS_BY_STYLE.values()))[styles, rng.integers(4, size=item_count)]
    table = pl.DataFrame(
        {
            "item_id": [f"sku-{number:04}" for number in rng.permutation(item_count) + 1],
            "department": np.array([department.name for department in DEPARTMENTS])[departments],
            "product_type": product_type_names[departments, product_types],
            "price": prices.round(2),
            "released_at": (start_timestamp + release_offsets).astype(float),
            "brand": np.array([department.brands for department in DEPARTMENTS])[departments, brands],
            "style": np.array(list(COLOURS_BY_STYLE))[styles],
            "colour": colours,
            "margin": np.clip(rng.normal(0.62 - 0.07 * np.log(prices), 0.08), 0.05, 0.8).round(2),
        }
    )
    title_columns = ("brand", "style", "product_type", "colour")
    title = pl.format("{} {} {}, {}", *title_columns)
    occurrence = pl.int_range(1, pl.len() + 1).over(*title_columns)
    table = table.select(
        "item_id",
        pl.when(occurrence > 1).then(pl.format("{} (Mk {})", title, occurrence)).otherwise(title).alias("title"),
        pl.concat_list("department").alias("categories"),
        pl.exclude("item_id", "department", "product_type"),
    )
    return _Catalogue(groups, demand, seasonality, table)


def _generate_population(rng: np.random.Generator, user_count: int) -> _Population:
    """Return users whose preferences are correlated with their age group and home area."""
    age_groups = rng.integers(len(AGE_GROUPS), size=user_count)
    home_areas = rng.integers(len(HOME_AREAS), size=user_count)

    def sample_rankings(option_count: int) -> IntArray:
        """Return `int64[users, option_count]`: each user's options, most preferred first."""
        age_effects = rng.normal(size=(len(AGE_GROUPS), option_count))[age_groups]
        area_effects = rng.normal(size=(len(HOME_AREAS), option_count))[home_areas]
        return np.argsort(-0.7 * (age_effects + area_effects) - rng.gumbel(size=(user_count, option_count)), axis=1)

    table = pl.DataFrame({"age_group": pl.Series(AGE_GROUPS)[age_groups], "home": pl.Series(HOME_AREAS)[home_areas]})
    table = table.select(pl.format("user-{}", pl.int_range(1, user_count + 1)).alias("user_id"), pl.all())
    return _Population(sample_rankings(len(DEPARTMENTS))[:, :3], sample_rankings(STYLE_COUNT)[:, 0], table)


def _generate_events(
    rng: np.random.Generator, catalogue: _Catalogue, population: _Population, event_count: int, start_timestamp: int
) -> pl.DataFrame:
    """Return the events table, sorted by timestamp."""
    user_count = len(population.table)
    min_user_events = min(2, event_count // user_count)
    activity = rng.lognormal(0, 0.9, user_count)
    extra_event_counts = rng.multinomial(event_count - min_user_events * user_count, activity / activity.sum())
    event_users = np.repeat(np.arange(user_count), min_user_events + extra_event_counts)

    # Partition the events into funnels of length 1 to 3, and also start a new funnel wherever the user changes.
    is_funnel_start = _mark_run_starts(event_users)
    funnel_ends = np.cumsum(rng.choice([1, 2, 3], event_count, p=list(FINAL_STAGE_PROBABILITIES.values())))
    is_funnel_start[funnel_ends[funnel_ends < event_count]] = True
    event_funnels = np.cumsum(is_funnel_start) - 1
    stages = _compute_run_offsets(is_funnel_start)
    funnel_users = event_users[is_funnel_start]

    funnel_times = _sample_funnel_times(rng, funnel_users)
    event_items = _sample_funnel_items(rng, catalogue, population, funnel_users, funnel_times)[event_funnels]
    is_low_price = catalogue.table["price"].to_numpy()[event_items] < 20
    table = pl.DataFrame(
        {
            "user_index": event_users,
            "item_index": event_items,
            "stage": stages,
            "quantity": 1 + rng.poisson(0.5, event_count) * is_low_price,
            "offset_seconds": funnel_times[event_funnels] + 20 * stages,
        }
    )
    return table.sort("offset_seconds", maintain_order=True).select(
        user_id=pl.lit(population.table["user_id"]).gather("user_index"),
        item_id=pl.lit(catalogue.table["item_id"]).gather("item_index"),
        type=pl.lit(pl.Series(list(FINAL_STAGE_PROBABILITIES))).gather("stage"),
        value=pl.when(pl.col("stage") == 2).then("quantity"),
        timestamp=(pl.col("offset_seconds") + start_timestamp).cast(pl.Float64),
    )


def _sample_funnel_times(rng: np.random.Generator, funnel_users: IntArray) -> IntArray:
    """Return `int64[funnels]`: seconds from the start of the year, for the sorted `funnel_users` (`int64[funnels]`).

    Funnels are grouped into sessions, 90 seconds apart. Sessions start between 07:00 and 22:00.
    """
    is_session_start = _mark_run_starts(funnel_users) | (rng.random(len(funnel_users)) < 0.3)
    session_users = funnel_users[is_session_start]
    signup_year_fractions = np.maximum(rng.uniform(-1, 0.9, funnel_users[-1] + 1), 0)[session_users]
    days = (rng.uniform(signup_year_fractions, 1) * (YEAR_SECONDS // SECONDS_PER_DAY)).astype(np.int64)
    session_times = days * SECONDS_PER_DAY + (rng.triangular(7, 20, 22, len(days)) * 3600).astype(np.int64)
    session_times = np.sort(session_users * YEAR_SECONDS + session_times) % YEAR_SECONDS  # sorts within each user
    return np.asarray(session_times[np.cumsum(is_session_start) - 1] + 90 * _compute_run_offsets(is_session_start))


def _sample_funnel_items(
    rng: np.random.Generator,
    catalogue: _Catalogue,
    population: _Population,
    funnel_users: IntArray,
    funnel_times: IntArray,
) -> IntArray:
    """Return the item index of each funnel. The array parameters and the result are `int64[funnels]`."""
    funnel_count = len(funnel_users)
    periods = np.minimum(funnel_times // PERIOD_SECONDS, PERIOD_COUNT - 1)
    cumulative_demand = np.concatenate([[0], catalogue.demand.cumsum()])
    group_offsets = np.searchsorted(catalogue.groups, np.arange(GROUP_COUNT + 1))

    def sample_by_demand(
        funnels: IntArray, first_groups: IntArray, group_counts: IntArray | int, fallback_items: IntArray
    ) -> IntArray:
        """Return an item from each funnel's range of groups, or its fallback item if that range has no demand."""
        row_offsets = periods[funnels] * len(catalogue.groups)
        lower_bounds = cumulative_demand[row_offsets + group_offsets[first_groups]]
        upper_bounds = cumulative_demand[row_offsets + group_offsets[first_groups + group_counts]]
        flat_indices = np.searchsorted(cumulative_demand, rng.uniform(lower_bounds, upper_bounds), side="right") - 1
        return np.where(upper_bounds > lower_bounds, flat_indices - row_offsets, fallback_items)

    # Sample from the whole catalogue. Each later step overwrites a subset of the funnels.
    all_funnels = np.arange(funnel_count)
    items = sample_by_demand(all_funnels, np.zeros_like(all_funnels), GROUP_COUNT, all_funnels)

    # Sample from one of the user's preferred departments, usually in their preferred style.
    funnels = np.flatnonzero(rng.random(funnel_count) < 0.8)
    preferred_departments = population.preferred_departments[funnel_users[funnels]]
    department_weights = catalogue.seasonality[periods[funnels, None], preferred_departments] * DEPARTMENT_WEIGHTS
    cumulative_weights = department_weights.cumsum(axis=1)
    preference_ranks = (cumulative_weights < rng.uniform(0, cumulative_weights[:, -1:])).sum(axis=1)
    departments = preferred_departments[np.arange(len(funnels)), preference_ranks]
    is_preferred_style = rng.random(len(funnels)) < 0.7
    first_styles = population.preferred_styles[funnel_users[funnels]] * is_preferred_style
    first_groups = (departments * STYLE_COUNT + first_styles) * PRODUCT_TYPE_COUNT
    group_counts = np.where(is_preferred_style, PRODUCT_TYPE_COUNT, PRODUCT_TYPE_COUNT * STYLE_COUNT)
    items[funnels] = sample_by_demand(funnels, first_groups, group_counts, items[funnels])

    # Repeat an item from the user's history.
    history_lengths = _compute_run_offsets(_mark_run_starts(funnel_users))
    behaviour_samples = rng.random(funnel_count)
    funnels = np.flatnonzero((history_lengths > 0) & (behaviour_samples > 0.95))
    items[funnels] = items[funnels - rng.integers(1, history_lengths[funnels] + 1)]

    # Follow the previous funnel's item with the next product type of the same department and style.
    chain_depths = _compute_run_offsets((history_lengths == 0) | (behaviour_samples > 0.4))
    for depth in range(1, chain_depths.max() + 1):
        funnels = np.flatnonzero(chain_depths == depth)
        previous_groups = catalogue.groups[items[funnels - 1]]
        next_product_types = (previous_groups + 1) % PRODUCT_TYPE_COUNT
        next_groups = previous_groups - previous_groups % PRODUCT_TYPE_COUNT + next_product_types
        items[funnels] = sample_by_demand(funnels, next_groups, 1, items[funnels])
    return items
