"""Looks up a generation's fronts, and describes them for `/v1/front` and `paretorec front`."""

import time
from itertools import compress
from typing import Any, cast

from paretorec.errors import InvalidInput
from paretorec.ranking.bought_together import get_cart_model
from paretorec.ranking.exposure import describe_exposure_change
from paretorec.ranking.front import Front
from paretorec.ranking.gains import is_within_margin
from paretorec.ranking.model import Model
from paretorec.ranking.score_layout import ScoreLayout, split_genes
from paretorec.schemas.responses import Exposure, Hybrid
from paretorec.serving import priorities
from paretorec.serving.model.snapshot import Generation
from paretorec.settings import Settings
from paretorec.store import generations
from paretorec.store.database import Database
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.state import ANONYMOUS_USER

UNTRAINED_NOTE = "No model has been trained yet, so lists come from recent events and content. Run `paretorec train`."
UNMEASURED_NOTE = "The data was too small to measure any objective, so there is one hybrid and priority has no effect."


def get_model(generation: Generation, kind: str) -> Model:
    """Return the model of `generation` whose fronts rank the lists of `kind`."""
    return get_cart_model(generation.model) if kind == "bought-together" else generation.model


def get_front(generation: Generation, strategy: str, kind: str = "for-you") -> Front:
    """Return the front for `strategy` and `kind`. Raise InvalidInput if `generation` was trained without it."""
    model = get_model(generation, kind)
    if strategy not in model.fronts:
        if model is not generation.model:
            raise InvalidInput(f"kind={kind} has no strategy={strategy}. Use {', '.join(model.fronts)}.", "strategy")
        command = "paretorec train --gradient" if strategy == "gradient" else "paretorec train"
        raise InvalidInput(
            f"The active model has no front for strategy={strategy}. Run `{command}` on enough data.", "strategy"
        )
    return model.fronts[strategy]


def get_unmeasured_reason(generation: Generation) -> str:
    """Return the note that says why the front of `generation` has no objectives."""
    return UNTRAINED_NOTE if generation.id is None else UNMEASURED_NOTE


def describe_missing_basket_model(generation: Generation) -> str:
    """Return the note that says why the bought-together lists of `generation` are not measured."""
    if generation.id is None:
        return UNTRAINED_NOTE
    requirement = generation.report.get("baskets", {}).get("requirement", "a new run of `paretorec train`")
    return (
        "Bought-together lists come from the for-you model, with the cart as its history, and are not measured. "
        f"A model of baskets needs {requirement}."
    )


def load_generation_metadata(database: Database, generation_id: int) -> Generation:
    """Return a generation that is sufficient for `describe_front`, without loading its scorers or the catalogue."""
    with database.connect() as connection:
        record, last_event_id = generations.get_generation(connection, generation_id), read_last_event_id(connection)
    model = generations.load_model_metadata(database, generation_id)
    generation = Generation(generation_id, "metadata", model, record.report, record.created_at)
    return generation.live_variant if model.is_live(last_event_id, time.time()) else generation


def is_live_front(generation: Generation, strategy: str = "hybrid", kind: str = "for-you") -> bool:
    """Return whether the front that now serves `strategy` and `kind` was measured with live signals."""
    live_model = get_model(generation, kind).live
    return generation.is_live and strategy == "hybrid" and bool(live_model and live_model.front)


def describe_front(
    generation: Generation,
    settings: Settings,
    stored_default: dict[str, Any] | None,
    strategy: str = "hybrid",
    kind: str = "for-you",
) -> dict[str, Any]:
    """Return the fields of `FrontResponse`. `stored_default` is the default priority that the store holds, if any."""
    front, model = get_front(generation, strategy, kind), get_model(generation, kind)
    report = generation.report if model is generation.model else generation.report["baskets"]
    notes = report.get("notes") or ([] if front.objectives else [get_unmeasured_reason(generation)])
    if kind == "bought-together" and model is generation.model:
        notes = [describe_missing_basket_model(generation)]
    settings_without_rules = settings.model_copy(update={"rules": []})
    default = priorities.resolve_priority(front, settings_without_rules, stored_default, ANONYMOUS_USER, 0)
    default_source = "stored" if stored_default else "setting" if settings.default_priority else "built-in"
    return {
        "generation": generation.id,
        "strategy": strategy,
        "live": is_live_front(generation, strategy, kind),
        "objectives": front.objectives,
        "hybrids": _describe_hybrids(front, model.layout),
        "default": {"id": default.hybrid, "priority": default.priority, "keep": default.keep, "source": default_source},
        "strategies": {
            name: _describe_hybrids(other_front, model.layout)
            for name, other_front in model.fronts.items()
            if name != strategy
        },
        "constituents": report.get("alone", {}),
        "constituent_exposure": report.get("exposure_alone", {}),
        "missing_objectives": report.get("missing_objectives", {}),
        "notes": notes,
    }


def _describe_hybrids(front: Front, layout: ScoreLayout) -> list[Hybrid]:
    arrays = *split_genes(front.genes, layout.column_count), front.expected, front.margins, is_within_margin(front)
    rows = zip(*(array.tolist() for array in arrays), strict=True)
    return [
        {
            "id": hybrid_id,
            "exposure": cast(Exposure, exposure._asdict()) if (exposure := front.get_exposure(hybrid_id)) else None,
            "exposure_change": describe_exposure_change(exposure, front.get_exposure(0)),
            "weights": {
                name: round(weight, 6) for name, weight in zip(layout.column_names, weights, strict=True) if weight
            },
            "diversification": round(diversification, 6),
            "easing": round(easing, 6),
            "expected": dict(zip(front.objectives, expected, strict=True)),
            "margins": dict(zip(front.objectives, margins, strict=True)),
            "within_margin": list(compress(front.objectives, within_margin)),
        }
        for hybrid_id, (weights, diversification, easing, expected, margins, within_margin) in enumerate(rows)
    ]
