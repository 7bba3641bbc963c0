"""Builds the parts of a `LiveModel` that describe one model's items."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.live.model import AUDIENCE_GRID, LiveModel
from paretorec.ranking.model import Model
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.novelty import compute_audience_signals
from paretorec_offline.objectives.recency import estimate_release_times
from paretorec_offline.training.model_builder import standardise_item_values

RELEASE_POINT_COUNT = 64


def attach_live_model(model: Model, live: LiveModel, data: Dataset) -> Model:
    """Return `model`, which was built from `data`, with `live` and its per-item fields."""
    names = model.items.signal_names
    audience_signals = np.full((len(names), len(AUDIENCE_GRID)), np.inf, np.float32)
    for name, values in compute_audience_signals(np.append(data.audience, AUDIENCE_GRID)).items():
        if name in names:
            audience_signals[names.index(name)] = standardise_item_values(values, data)[data.item_count :]
    live = replace(live, first_event_times=data.catalogue.first_seen, audience_signals=audience_signals)
    if "recency" in names:
        times, dated_items = np.unique(estimate_release_times(data), return_index=True)
        points = np.linspace(0, np.count_nonzero(~np.isnan(times)) - 1, RELEASE_POINT_COUNT).astype(np.int64)
        recency = model.items.signals[names.index("recency"), dated_items[points]]
        live = replace(live, release_curve=np.array([times[points], recency]))
    return replace(model, live=live)
