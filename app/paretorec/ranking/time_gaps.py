"""Ranker features for the pace of a user's latest events, which shows how far their order can be trusted."""

import numpy as np

from paretorec.ranking.arrays import Array, kernel
from paretorec.ranking.history import BROWSING_TIMEOUT_SECONDS, Histories

GAP_FEATURE_COUNT = 3


def build_gap_features(histories: Histories, candidate_count: int) -> Array:
    """Return float32[users, 3, candidate_count], which is constant over the candidates and 0 where times are unknown.

    The features are logarithms, on about the scale of z-scores: of the number of entries at the history's latest time,
    of the number within `BROWSING_TIMEOUT_SECONDS` of it, and of the seconds since the time before it.
    """
    return _build_gap_features(histories.offsets, histories.times, BROWSING_TIMEOUT_SECONDS, candidate_count)


@kernel
def _build_gap_features(offsets: Array, times: Array, session_seconds: float, candidate_count: int) -> Array:
    features = np.zeros((len(offsets) - 1, GAP_FEATURE_COUNT, candidate_count), np.float32)
    for user in range(len(features)):
        start, end = offsets[user], offsets[user + 1]
        if start == end or np.isnan(times[end - 1]):
            continue
        visit_size, session_size, previous_gap = 0, 0, 0.0
        for entry in range(end - 1, start - 1, -1):
            gap = times[end - 1] - times[entry]
            visit_size += gap == 0
            session_size += gap < session_seconds
            if previous_gap == 0 and gap > 0:
                previous_gap = gap
            if gap >= session_seconds:
                break
        features[user, 0] = 1.5 * np.log(visit_size) - 0.5
        features[user, 1] = 0.7 * np.log(session_size) - 1
        features[user, 2] = np.log1p(previous_gap) / 3 - 2 if previous_gap else 0
    return features
