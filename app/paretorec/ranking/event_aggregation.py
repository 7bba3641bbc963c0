"""The kernel that aggregates each user's events into one history entry for each item."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel

LIKE_THRESHOLD = 0.7
"""The minimum fraction of the rating scale that is a like: 3.5 stars of 5."""
DISLIKE_THRESHOLD = 0.4
"""The maximum fraction of the rating scale that is a dislike: 2 stars of 5."""
VETO_WEIGHT = -1.0
"""An event with this weight or less overrides all earlier events, as a dislike overrides a purchase."""

# The columns of the accumulator that holds one user's running totals for one item.
_TOTAL_COUNT = 12
(
    _WEIGHT_SUM,
    _PURCHASED_UNITS,
    _PURCHASE_WEIGHT,
    _RETURNED_UNITS,
    _RATING,
    _VISIT_COUNT,
    _IS_SEEN,
    _LATEST_EVENT,
    _HAS_BARE_RATING,
    _ACTIVE_VETO,
    _IS_CONSUMED,
    _BROWSING_TIME,
) = range(_TOTAL_COUNT)


# With reassociation, 2 stars of 5 would round to just above `DISLIKE_THRESHOLD`, and scorers would treat it as a like.
@exact_kernel
def aggregate_events(
    offsets: Array,
    items: Array,
    type_indices: Array,
    values: Array,
    ratings: Array,
    times: Array,
    is_browsing: Array,
    type_table: Array,
    rating_scale: float,
    max_total_weight: float,
    min_timestamp: float,
    veto_override_weight: float,
    browsing_timeout_seconds: float,
    item_count: int,
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array, Array]:
    """Return the fields of `Histories` from `offsets` to `excluded_until`, given the fields of `Events`.

    `is_browsing` is bool[events], `type_table` is `EventWeighting.table`, and `item_count` exceeds every item index.
    """
    event_count = len(items)
    entry_offsets, entry_items = np.zeros(len(offsets), np.int64), np.empty(event_count, np.int32)
    entry_times, excluded_until = np.empty(event_count, np.float64), np.empty(event_count, np.float64)
    strengths, bought = np.empty(event_count, np.float32), np.empty(event_count, np.float32)
    visits, liked = np.empty(event_count, np.float32), np.empty(event_count, np.bool_)
    had, disliked = np.empty(event_count, np.bool_), np.empty(event_count, np.bool_)
    totals_by_item = np.empty((item_count, _TOTAL_COUNT), np.float64)
    entry = 0
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            item = items[event]
            totals_by_item[item] = 0
            totals_by_item[item, _RATING], totals_by_item[item, _LATEST_EVENT] = np.nan, -1
            totals_by_item[item, _BROWSING_TIME] = -np.inf

        for event in range(offsets[user], offsets[user + 1]):
            totals, type_row = totals_by_item[items[event]], type_table[type_indices[event]]
            marks_had, is_purchase, is_return = type_row[1], type_row[2], type_row[3]
            value = 1.0 if np.isnan(values[event]) else values[event]
            weight = 0.0 if times[event] < min_timestamp else type_row[0]
            totals[_IS_SEEN] = max(totals[_IS_SEEN], marks_had)
            if not is_browsing[event]:
                totals[_IS_CONSUMED] = max(totals[_IS_CONSUMED], marks_had)
            elif marks_had and times[event] > totals[_BROWSING_TIME]:
                totals[_BROWSING_TIME] = times[event]
            if weight <= VETO_WEIGHT:
                totals[_ACTIVE_VETO] = weight
            if is_return or value < 0:
                totals[_RETURNED_UNITS] += 0 if times[event] < min_timestamp else abs(value)
            elif weight != 0:
                totals[_WEIGHT_SUM] += weight * value
                if weight > VETO_WEIGHT and (weight > veto_override_weight or is_purchase or ratings[event] > 0):
                    totals[_ACTIVE_VETO] = 0
                if np.isnan(ratings[event]) or type_indices[event] != 0 or not np.isnan(values[event]):
                    totals[_PURCHASED_UNITS] += is_purchase * value
                    totals[_PURCHASE_WEIGHT] += is_purchase * weight * value
                else:  # a rating with no type or value implies a purchase, but is not an additional one
                    totals[_HAS_BARE_RATING] = 1
                totals[_VISIT_COUNT] += totals[_VISIT_COUNT] == 0 or times[event] != times[int(totals[_LATEST_EVENT])]
                totals[_LATEST_EVENT] = event
                # On a scale of stars, sites write 0 for "not rated".
                if not np.isnan(ratings[event]) and (ratings[event] != 0 or rating_scale <= 1):
                    totals[_RATING] = ratings[event]
            if totals[_LATEST_EVENT] < 0 and totals[_IS_SEEN]:
                totals[_LATEST_EVENT] = event

        for event in range(offsets[user], offsets[user + 1]):
            totals = totals_by_item[items[event]]
            if totals[_LATEST_EVENT] != event:
                continue
            if totals[_PURCHASED_UNITS] == 0:
                totals[_PURCHASED_UNITS] = totals[_PURCHASE_WEIGHT] = totals[_HAS_BARE_RATING]
            net_units, net_weight = max(totals[_PURCHASED_UNITS] - totals[_RETURNED_UNITS], 0.0), totals[_WEIGHT_SUM]
            has_returns = totals[_RETURNED_UNITS] > 0
            if totals[_ACTIVE_VETO] < 0:
                net_weight = min(net_weight, totals[_ACTIVE_VETO])
            if has_returns and net_units > 0:
                net_weight -= totals[_PURCHASE_WEIGHT] * (1 - net_units / totals[_PURCHASED_UNITS])
            elif has_returns:
                net_weight = min(net_weight, 0.0)
            strength = np.sign(net_weight) * np.log2(1 + min(abs(net_weight), max_total_weight))
            rating_fraction = totals[_RATING] / rating_scale
            if strength > 0 and not np.isnan(rating_fraction):
                # The factor is 1 for 4 stars of 5, which therefore equal an unrated event.
                strength *= min(max((rating_fraction - DISLIKE_THRESHOLD) / 0.4, -0.5), 1.5)
            entry_items[entry], entry_times[entry], strengths[entry] = items[event], times[event], strength
            bought[entry], visits[entry] = net_units, totals[_VISIT_COUNT]
            liked[entry] = strength > 0 and not rating_fraction < LIKE_THRESHOLD
            disliked[entry] = strength < 0 or rating_fraction <= DISLIKE_THRESHOLD or (has_returns and net_units == 0)
            had[entry] = totals[_IS_CONSUMED] > 0 or (totals[_IS_SEEN] > 0 and disliked[entry])
            excluded_until[entry] = totals[_BROWSING_TIME] + browsing_timeout_seconds
            entry += 1
        entry_offsets[user + 1] = entry
    return (
        entry_offsets,
        entry_items[:entry],
        strengths[:entry],
        liked[:entry],
        had[:entry],
        disliked[:entry],
        bought[:entry],
        visits[:entry],
        entry_times[:entry],
        excluded_until[:entry],
    )
