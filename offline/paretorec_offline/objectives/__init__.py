"""The objective registry. Diversity is measured over pairs of items, so it has no entry; see `diversity.py`."""

from paretorec_offline.objectives.accuracy import Accuracy
from paretorec_offline.objectives.base import Objective
from paretorec_offline.objectives.novelty import Novelty
from paretorec_offline.objectives.recency import Recency
from paretorec_offline.objectives.revenue import Revenue

OBJECTIVES: dict[str, Objective] = {
    "accuracy": Accuracy(),
    "novelty": Novelty(),
    "revenue": Revenue(),
    "recency": Recency(),
}
