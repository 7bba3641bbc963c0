"""Rewrite generation manifests from format 1, which held Python names, to format 2, which holds stable tags."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TAGS_AND_RENAMED_FIELDS: dict[str, tuple[str, dict[str, str]]] = {
    "model.Model": (
        "model",
        {
            "offered": "available_mask",
            "meaning": "event_weighting",
            "now": "reference_time",
            "retrieval": "retrieval_weights",
            "by_traits": "user_attribute_scorer",
        },
    ),
    "model.Items": (
        "item_features",
        {
            "known": "trained_item_count",
            "facts": "ranker_features",
            "newcomer": "default_signals",
            "lookalikes": "content_neighbours",
            "likeness": "content_similarities",
        },
    ),
    "history.Meaning": ("event_weighting", {"most": "max_total_weight", "since": "min_timestamp"}),
    "history.Weighting": ("history_weighting", {}),
    "arrays.Rows": (
        "csr_matrix",
        {"offsets": "indptr", "columns": "indices", "values": "data", "width": "column_count"},
    ),
    "content.Content": ("tfidf_index", {"rarity": "idf"}),
    "similarity.Similarity": ("similarity", {"head": "dense_block", "tail": "sparse_neighbours"}),
    "ranker.Ranker": ("ranker", {"prospect": "calibration_weights"}),
    "front.Front": ("front", {}),
    "scorers.PerItem": ("per_item_scorer", {}),
    "scorers.ItemToItem": ("item_to_item_scorer", {}),
    "scorers.DenseItemToItem": ("dense_item_to_item_scorer", {"steps": "row_scales"}),
    "scorers.Factors": ("factor_scorer", {}),
    "scorers.FoldIn": ("fold_in_scorer", {}),
    "scorers.Through": ("two_hop_scorer", {}),
    "scorers.Again": ("repurchase_scorer", {}),
    "network.Network": ("network_scorer", {}),
}


def upgrade() -> None:
    connection = op.get_bind()
    generations = sa.table("generations", sa.column("id"), sa.column("manifest", sa.JSON(none_as_null=True)))
    for row in connection.execute(sa.select(generations).where(generations.c.manifest.is_not(None))).all():
        manifest = {"format_version": 2, "model": _convert_node(row.manifest)}
        connection.execute(sa.update(generations).where(generations.c.id == row.id).values(manifest=manifest))


def _convert_node(node: Any) -> Any:
    """Return the format 2 equivalent of a format 1 node."""
    match node:
        case {"shape": path, "fields": fields}:
            # Any other path is a scorer that an extension defined, which keeps its own names.
            tag, new_keys = TAGS_AND_RENAMED_FIELDS.get(path, (None, {}))
            header = {"type": tag} if tag else {"class": path}
            return header | {"fields": {new_keys.get(key, key): _convert_node(field) for key, field in fields.items()}}
        case {"pairs": pairs}:
            return {"pairs": [[key, _convert_node(member)] for key, member in pairs]}
        case list():
            return [_convert_node(member) for member in node]
    return node
