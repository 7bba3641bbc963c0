"""Selects the objectives of a training run: the configured ones, or else all that the data supports."""

from paretorec.errors import InvalidInput
from paretorec.settings import TrainingSettings
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives import OBJECTIVES
from paretorec_offline.objectives.attribute import Attribute
from paretorec_offline.objectives.base import Objective
from paretorec_offline.objectives.diversity import DIVERSITY


def select_objectives(
    data: Dataset, settings: TrainingSettings
) -> tuple[list[str], dict[str, Objective], dict[str, str]]:
    """Return the selected names (accuracy first), their per-item objectives, and each omitted name's requirement.

    Raise `InvalidInput` if `settings` names an unknown objective, or an attribute with a built-in objective's name.
    """
    if conflicts := [name for name in settings.attribute_objectives if name in OBJECTIVES or name == DIVERSITY]:
        message = f"`attribute_objectives` contains {conflicts[0]}, a built-in objective's name. Rename the attribute."
        raise InvalidInput(message, "attribute_objectives")
    objectives = OBJECTIVES | {name: Attribute(name) for name in settings.attribute_objectives}
    all_names = list(dict.fromkeys(["accuracy", "novelty", DIVERSITY, *objectives]))
    if unknown_names := [name for name in settings.objectives or () if name not in all_names]:
        message = f"{unknown_names[0]} is not an objective. Valid objectives are {', '.join(all_names)}"
        raise InvalidInput(f"{message}, and the item attributes named in `attribute_objectives`.", "objectives")

    requirements = {
        name: requirement for name, objective in objectives.items() if (requirement := objective.lacks(data))
    }
    if settings.objectives is not None:
        unlisted_names = [name for name in all_names[1:] if name not in settings.objectives]
        requirements |= dict.fromkeys(unlisted_names, "an entry in the `objectives` setting")
    selected_names = [name for name in all_names if name not in requirements]
    return selected_names, {name: objectives[name] for name in selected_names if name != DIVERSITY}, requirements
