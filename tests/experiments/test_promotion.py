"""Combining an arm's fields with a scenario's, and selecting the arms to promote."""

import pytest

from paretorec.errors import Conflict
from paretorec.experiments.promotion import FILTER_COMBINERS, merge_fields, select_arms
from paretorec.schemas.experiments import ExperimentDefinition, PromotionRequest
from paretorec.schemas.requests import FilterOptions

NEWCOMERS = {"max_history": 1, "priority": {"accuracy": 1}}


def test_every_filter_can_be_combined():
    assert FILTER_COMBINERS.keys() >= FilterOptions.model_fields.keys()


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        ({"n": 3, "category": "a"}, {"n": 4, "category": []}, {"n": 4, "category": "a"}),
        ({"max_price": None}, {"max_price": 1}, {"max_price": 1}),
        ({"category": ["a"]}, {"category": ["b", "a"]}, {"category": ["a"]}),
        ({"candidates": ["a", "b"]}, {"candidates": ["b", "c"]}, {"candidates": ["b"]}),
        ({"where": "brand:a"}, {"where": {"size": 1}}, {"where": {"brand": ["a"], "size": ["1"]}}),
        ({"max_per": "brand:1", "min_price": 5}, {"max_per": "brand:2"}, {"max_per": {"brand": 1}, "min_price": 5}),
        ({"newcomers": NEWCOMERS}, {"priority": "novelty:1"}, {"priority": "novelty:1"}),
    ],
)
def test_merged_fields(lower, upper, expected):
    assert merge_fields(lower, upper) == expected


@pytest.mark.parametrize(
    ("lower", "upper"),
    [({"category": "a"}, {"category": "b"}), ({"exclude": list(range(1000))}, {"exclude": "a"})],
)
def test_filters_that_one_scenario_cannot_hold_are_rejected(lower, upper):
    with pytest.raises(Conflict):
        merge_fields(lower, upper)


@pytest.mark.parametrize(
    ("winner", "group_winners", "expected"),
    [(None, ["b", "c"], ["c", "b"]), (None, ["b", None], ["a", "b"]), ("b", [None, "b"], ["b", None])],
)
def test_each_group_gets_its_winner_or_the_overall_one_or_the_control(winner, group_winners, expected):
    definition = ExperimentDefinition(name="test", newcomer_max_history=1, arms=[{"name": name} for name in "abc"])
    report = {"decision": "collecting", "winner": winner, "groups": [{"winner": name} for name in group_winners]}
    assert [arm and arm.name for arm in select_arms(definition, report, PromotionRequest())] == expected
