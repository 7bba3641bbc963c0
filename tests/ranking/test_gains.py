from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.front import Front
from paretorec.ranking.gains import find_cheapest_gain, is_within_margin
from paretorec_offline.cli.front_table import print_front_table
from paretorec_offline.cli.training_summary import print_summary


def build_front(revenues, margin):
    """Accuracy falls by 1.2%, 3.4%, 10% and 20%. Every hybrid but the first has the given revenue `margin`."""
    accuracies = [1, 0.988, 0.966, 0.9, 0.8][: len(revenues)]
    margins = np.array([[0, 0]] + [[0.005, margin]] * (len(revenues) - 1))
    return Front(
        ["accuracy", "revenue"], np.zeros((len(revenues), 3)), np.column_stack([accuracies, revenues]), margins
    )


def test_gain_within_its_margin_selects_the_most_accurate_hybrid():
    selection = find_cheapest_gain(build_front([100, 101.28, 101.29], 2.5), "revenue", 0.1)
    assert selection.hybrid_id == 0
    assert "+1.3% ±2.5% for -3.4% accuracy. That gain is within its margin of error" in selection.note


def test_unreachable_gain_selects_the_cheapest_hybrid_within_the_margin_of_the_best():
    front = build_front([100, 101, 107.9, 108], 2.5)
    for requested_gain in (0.1, None):
        selection = find_cheapest_gain(front, "revenue", requested_gain)
        assert selection.hybrid_id == 2
        assert "+7.9% ±2.5% for -3.4% accuracy" in selection.note
        assert "within its margin" not in selection.note


def test_reachable_gain_selects_the_cheapest_hybrid_and_is_flagged_only_within_its_margin():
    front = build_front([100, 101, 107.9, 108], 2.5)
    assert find_cheapest_gain(front, "revenue", 0.05) == (2, None)
    assert find_cheapest_gain(front, "revenue", 0.005) == (1, "That gain is within its margin of error.")
    assert is_within_margin(front)[:, 1].tolist() == [True, True, False, False]


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=5), st.integers(0, 9))
def test_selection_is_the_first_hybrid_within_the_margin_of_the_best(revenues, margin):
    selection = find_cheapest_gain(build_front(revenues, margin), "revenue")
    assert revenues[selection.hybrid_id] >= max(revenues) - margin
    assert all(revenue < max(revenues) - margin for revenue in revenues[: selection.hybrid_id])
    assert not {"nan", "inf"} & set(selection.note.replace("+", " ").replace("%", " ").split())


def test_front_table_marks_insignificant_gains_and_prints_options_for_the_selection(capsys):
    front = build_front([100, 101, 107.9, 108], 2.5)
    print_front_table(front, [("small", 1), ("large", 3)])
    output = capsys.readouterr().out
    assert "+1.0%~" in output
    assert "+8.0%~" not in output
    assert "To get it: --priority revenue:100 --keep accuracy:0.966" in output
    assert front.select_hybrid({"revenue": 100}, {"accuracy": 0.966}) == 2


def test_front_table_leads_with_exposure_if_the_front_has_it(capsys):
    front = build_front([100, 101, 120], 2.5)
    print_front_table(front, [("large", 2)])
    assert "audience" not in capsys.readouterr().out

    front = replace(front, coverages=[0.1, 0.1, 0.24], median_audiences=[1500, 1400, 500], list_count=6040)
    print_front_table(front, [("large", 2)], "baskets")
    output = capsys.readouterr().out
    assert output.splitlines()[2].split() == ["large", "2", "500", "24%", "-3.4%"]
    assert "number of baskets" in output
    assert "in 6,040 lists" in output
    assert "(hybrid 2): items 3.0 times rarer, 2.4 times as much of the catalogue, for -3.4% accuracy." in output


def test_training_summary_prints_notes_and_flags_a_gain_within_its_margin(capsys):
    report = {
        "counts": {"events": 3, "users": 2, "items": 1},
        "constituents": ["EASE"],
        "left_out": {},
        "repeat_share": 0,
        "settings": {"repeats": False},
        "notes": ["Excluded POST as a charge."],
        "measured": True,
        "missing_objectives": {},
    }
    print_summary(1, report, build_front([100, 101.28, 101.29], 2.5))
    output = capsys.readouterr().out
    assert "Excluded POST as a charge." in output
    assert "within its margin of error, so use the most accurate hybrid" in output
