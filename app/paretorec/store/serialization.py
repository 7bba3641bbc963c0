"""The manifest format: a model as JSON, with each array replaced by its digest. Nothing is pickled.

Built-in dataclasses are stored under the tags and keys of `STORED_TYPES`, so their Python names are free to change. A
dataclass that an extension defines under `paretorec.ranking` is stored by its own module, class and field names.
"""

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from paretorec.ranking import scorers
from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.audience_map import AudienceCalibration, AudienceMap, ColdStartIndex
from paretorec.ranking.content import TfidfIndex
from paretorec.ranking.front import Front
from paretorec.ranking.history import EventWeighting, Weighting
from paretorec.ranking.live.model import LiveModel, PopularityMixture
from paretorec.ranking.model import ItemFeatures, Model
from paretorec.ranking.network import Network
from paretorec.ranking.objective_table import ObjectiveTable
from paretorec.ranking.ranker import Ranker
from paretorec.ranking.recurrent import RecurrentLayer, RecurrentNetwork
from paretorec.ranking.similarity import Similarity

FORMAT_VERSION = 2
EXTENSION_PACKAGE = "paretorec.ranking."

STORED_TYPES: dict[str, tuple[type[Any], str]] = {
    "model": (
        Model,
        "items available_mask event_weighting reference_time repeats similarity scorers retrieval_weights ranker "
        "user_attribute_scorer fronts basket_model history_weights live dominance_columns has_gap_features",
    ),
    "item_features": (
        ItemFeatures,
        "keys trained_item_count content popularity ranker_features signal_names signals default_signals "
        "content_neighbours content_similarities objective_table cold_start_index",
    ),
    "cold_start_index": (ColdStartIndex, "audience_map vectors log_sizes token_items"),
    "audience_map": (AudienceMap, "item_vectors neighbour_vectors token_rows token_weights calibration"),
    "audience_calibration": (AudienceCalibration, "weights scorer_lines"),
    "objective_table": (ObjectiveTable, "item_values discounts hit_objectives pair_weights"),
    "event_weighting": (
        EventWeighting,
        "types rating_scale max_total_weight min_timestamp browsing_types veto_override_weight",
    ),
    "history_weighting": (Weighting, "power decay gap_seconds"),
    "csr_matrix": (CsrMatrix, "indptr indices data column_count"),
    "tfidf_index": (TfidfIndex, "vectors idf"),
    "similarity": (Similarity, "dense_block sparse_neighbours"),
    "ranker": (Ranker, "linear hidden bias output calibration_weights"),
    "front": (Front, "objectives genes expected margins coverages median_audiences list_count"),
    "live_model": (
        LiveModel,
        "window_size first_event_times last_event_id popularity audience_signals release_curve "
        "validated_seconds ranker front",
    ),
    "popularity_mixture": (PopularityMixture, "scale_weights prior_count single_weight"),
    "per_item_scorer": (scorers.PerItem, "table starts at_last_event"),
    "item_to_item_scorer": (scorers.ItemToItem, "matrix weighting"),
    "dense_item_to_item_scorer": (scorers.DenseItemToItem, "matrix row_scales weighting tail"),
    "factor_scorer": (scorers.Factors, "vectors weighting"),
    "fold_in_scorer": (scorers.FoldIn, "vectors confidence weighting"),
    "two_hop_scorer": (scorers.Through, "outward back closest weighting"),
    "mixture_scorer": (scorers.NodeMixture, "log_ratios priors profiles node_count weighting"),
    "repurchase_scorer": (scorers.RepurchaseScorer, "rates weighting"),
    "network_scorer": (Network, "encoder mean decoder output"),
    "recurrent_scorer": (RecurrentNetwork, "item_vectors item_biases context_vectors output_scales layers"),
    "recurrent_layer": (RecurrentLayer, "decay decay_bias value gate output expansion contraction"),
}
"""For each tag, its dataclass and the stored key of each field, in field order.

Keys map to fields by position, so fields must not be reordered. Changing a tag or a key needs a new `FORMAT_VERSION`
and a migration. Appending a field that has a default needs only its key here.
"""

_TAGS = {stored_type: tag for tag, (stored_type, _) in STORED_TYPES.items()}

Manifest = Mapping[str, Any]


def serialize_model(model: Model, store_array: Callable[[Array], str]) -> dict[str, Any]:
    """Return the manifest of `model`. `store_array` stores one array and returns its digest."""
    return {"format_version": FORMAT_VERSION, "model": serialize_value(model, store_array)}


def deserialize_model(manifest: Manifest, load_array: Callable[[str], Array]) -> Model:
    """Return the model of `manifest`. `load_array` returns the array with a given digest."""
    model: Model = deserialize_value(_get_model_node(manifest), load_array)
    return model


def list_front_digests(manifest: Manifest) -> set[str]:
    """Return the digests of the arrays that the fronts of `manifest` refer to, the basket and live ones included."""
    model = _get_model_node(manifest)
    models = filter(None, [model, model["fields"].get("basket_model")])
    fronts = [front for node in models for _, front in node["fields"]["fronts"]["pairs"]]
    if (live := model["fields"].get("live")) and live["fields"]["front"]:
        fronts.append(live["fields"]["front"])
    return {node["array"] for front in fronts for node in front["fields"].values() if isinstance(node, dict)}


def serialize_value(value: Any, store_array: Callable[[Array], str]) -> Any:
    """Return the JSON node for an array, a dataclass, a dict, a list or a scalar."""
    if isinstance(value, np.ndarray):
        return {"array": store_array(value)}
    if is_dataclass(value):
        value_type = type(value)
        header = {"type": _TAGS[value_type]} if value_type in _TAGS else {"class": _get_extension_path(value_type)}
        field_names = _map_keys_to_field_names(value_type)
        nodes = {key: serialize_value(getattr(value, name), store_array) for key, name in field_names.items()}
        return header | {"fields": nodes}
    if isinstance(value, dict):
        return {"pairs": [[key, serialize_value(member, store_array)] for key, member in value.items()]}
    if isinstance(value, list):
        return [serialize_value(member, store_array) for member in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def deserialize_value(node: Any, load_array: Callable[[str], Array]) -> Any:
    """Return the value that `serialize_value` turned into `node`."""
    match node:
        case {"array": digest}:
            return load_array(digest)
        case {"fields": nodes}:
            value_type = _get_stored_type(node["type"]) if "type" in node else _import_extension(node["class"])
            field_names = _map_keys_to_field_names(value_type)
            return value_type(**{field_names[key]: deserialize_value(nodes[key], load_array) for key in nodes})
        case {"pairs": pairs}:
            return {key: deserialize_value(member, load_array) for key, member in pairs}
        case {"float": text}:
            return float(text)
        case list():
            return [deserialize_value(member, load_array) for member in node]
    return node


def _get_model_node(manifest: Manifest) -> Any:
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise ValueError(f"the manifest has format_version={version}, and this release reads {FORMAT_VERSION}")
    return manifest["model"]


def _get_stored_type(tag: str) -> type[Any]:
    if tag not in STORED_TYPES:
        raise ValueError(f"the manifest has the unknown type tag {tag!r}")
    return STORED_TYPES[tag][0]


def _map_keys_to_field_names(value_type: type[Any]) -> dict[str, str]:
    field_names = [field.name for field in fields(value_type)]
    keys = STORED_TYPES[_TAGS[value_type]][1].split() if value_type in _TAGS else field_names
    return dict(zip(keys, field_names, strict=True))


def _get_extension_path(value_type: type[Any]) -> str:
    if not value_type.__module__.startswith(EXTENSION_PACKAGE):
        raise TypeError(
            f"{value_type.__name__} must be defined under {EXTENSION_PACKAGE}*, since serving imports nothing else."
        )
    return f"{value_type.__module__.removeprefix(EXTENSION_PACKAGE)}.{value_type.__name__}"


def _import_extension(path: str) -> type[Any]:
    module_name, _, class_name = path.rpartition(".")
    value_type = getattr(importlib.import_module(EXTENSION_PACKAGE + module_name), class_name)
    if not (isinstance(value_type, type) and is_dataclass(value_type)):
        raise TypeError(f"{EXTENSION_PACKAGE}{path} is not a dataclass, so it cannot be part of a model.")
    return value_type
