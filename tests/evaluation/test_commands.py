import sys
from pathlib import Path

import numpy as np
import pytest

from paretorec_offline.evaluation.mitrevski import experiment
from paretorec_offline.gradient import multvae

CONSTITUENTS = ["PSVD50", "PSVD150", "TopPop", "WRMF", "WIKNN", "WUKNN", "UAKNN"]
HYBRIDS = ["PEH-mean", "PEH-acc", "PEH-nov", "PEH-div", "PEH-keep100", "PEH-keep95", "PEH-keep90"]
PARETO_METHODS = [*HYBRIDS, "PER-dom", "PER-SVM"]
PAPER_ROWS = [*CONSTITUENTS, "STREAM", "BC", "EW", *PARETO_METHODS]


def test_hybrids_reports_table_ii_and_the_extended_rows_and_saves_a_plot(run_evaluate, movielens_directory):
    files = movielens_directory / "ratings.dat", "--users", movielens_directory / "users.dat"
    result = run_evaluate("hybrids", *files, "--generations", 15, "--json", "--plot", "front.png")
    rows = result["rows"]
    assert list(rows)[: len(PAPER_ROWS)] == PAPER_ROWS
    assert {"EASE+", "ranker+", *(f"{name}+" for name in PARETO_METHODS)} < set(rows)
    for row in rows.values():
        assert 0 <= row["R@1"] <= row["R@5"] <= row["R@10"] <= row["R@20"] <= 1
        assert row["P@5"] == pytest.approx(row["R@5"] / 5)
    for suffix in "", "+":
        assert rows[f"PEH-acc{suffix}"]["R@10"] > rows[f"PEH-nov{suffix}"]["R@10"] > rows["TopPop"]["R@10"]
        assert rows[f"PEH-nov{suffix}"]["EPC@20"] > rows[f"PEH-acc{suffix}"]["EPC@20"]
        front, name = result["fronts"][f"PEH{suffix}"], f"PEH-div{suffix}"
        assert front["EPC@20"][front["chosen"][name]] == pytest.approx(rows[name]["EPC@20"])
    assert list(result["weights"]["PEH-mean"]) == CONSTITUENTS
    pair = result["dimensions"]["PER-dom"]
    assert (len(set(pair)), pair[0], list(result["weights"]["PER-SVM"])) == (2, result["rivals"]["accuracy"], pair)
    assert list(result["weights"]["PER-SVM+"]) == result["dimensions"]["PER-SVM+"]
    assert result["p_values"]["TopPop+"][result["rivals"]["accuracy"]]["R@10"] < 0.001
    assert Path("front.png").read_bytes().startswith(b"\x89PNG")


def test_hybrids_accepts_play_counts_without_users_and_is_deterministic_per_seed(run_evaluate, movielens_directory):
    ratings = np.loadtxt((movielens_directory / "ratings.dat").read_text().replace("::", " ").splitlines(), int)
    plays = np.column_stack([ratings[:, :2], 100 - np.arange(len(ratings)) % 50])
    np.savetxt("plays.tsv", plays, "%d", "\t", header="listener\tartist\tplays", comments="")
    command = "hybrids", "plays.tsv", "--map", "listener=user_id", "--generations", 2, "--paper-only"

    result = run_evaluate(*command, "--seeds", 2, "--json")
    seed_1_report = run_evaluate(*command, "--seed", 1)

    assert result["feedback"] == "amounts"
    assert list(result["rows"]) == [name for name in PAPER_ROWS if name != "UAKNN"]
    seed_0_novelty, seed_1_novelty = (rows["PEH-acc"]["EPC@20"] for rows in result["rows_by_seed"])
    assert seed_0_novelty != seed_1_novelty
    assert result["rows"]["PEH-acc"]["EPC@20"] == pytest.approx((seed_0_novelty + seed_1_novelty) / 2)
    assert f"{seed_1_novelty:.4f}" in next(line for line in seed_1_report.splitlines() if line.startswith("PEH-acc"))
    assert "Omitted UAKNN, which needs users with attributes." in seed_1_report


@pytest.fixture
def small_model_options(monkeypatch):
    monkeypatch.setattr(experiment, "MAX_TUNING_EXPONENT", 1)
    monkeypatch.setattr(multvae, "HIDDEN_SIZE", 64)
    monkeypatch.setattr(multvae, "LATENT_SIZE", 8)
    return "--epochs", 8, "--max-items", 100


def test_gradient_compares_three_methods_on_each_combination(run_evaluate, movielens_directory, small_model_options):
    item_lines = (f"{item},{item % 9},{1950 + item % 50}\n" for item in range(400))
    Path("items.csv").write_text("item_id,price,year\n" + "".join(item_lines))
    files = movielens_directory / "ratings.dat", "--items", "items.csv"
    result = run_evaluate("gradient", *files, *small_model_options, "--json", "--plot", "fronts.svg")
    expected_combinations = ["relevance+revenue", "relevance+recency", "revenue+recency", "relevance+revenue+recency"]
    assert list(result["combinations"]) == expected_combinations
    for comparison in result["combinations"].values():
        assert list(comparison["methods"]) == ["SMSGDA", "SMSGDA+Adam", "Adamize"]
        for summary in comparison["methods"].values():
            hypervolumes = summary["validation_hypervolume_by_rate"]
            assert str(summary["learning_rate"]) == max(hypervolumes, key=hypervolumes.get)
            assert len(summary["coverage"]) == 2
            assert summary["hypervolume"] >= np.prod(summary["fronts"][0], axis=1).max() * 0.999 > 0
    assert result["combinations"]["relevance+revenue"]["methods"]["Adamize"]["best"][0] > 0.35  # random lists get 0.23
    assert "Revenue@20" in Path("fronts.svg").read_text()


def test_gradient_reports_an_omitted_objective(run_evaluate, movielens_directory, small_model_options):
    files = movielens_directory / "ratings.dat", "--items", movielens_directory / "movies.dat"
    report = run_evaluate("gradient", *files, *small_model_options)
    assert "Omitted revenue, which needs items with a `price`" in report
    assert report.count("Hypervolume") == 1


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["hybrids", "three_items.csv"], "Top-20 lists need 80 items, and the events have 3"),
        (["hybrids", "sparse.csv"], "the 1.4% probe gives 3 cases"),
        (["hybrids", "sparse.csv", "--users", "users.csv"], "users.csv: none of its user_id values"),
        (["hybrids", "sparse.csv", "--plot", "front.doc"], "must end in .png"),
        (["hybrids", "sparse.csv", "--plot", "missing/front.png"], "the directory missing does not exist"),
        (["hybrids", "users.csv"], "item_id column"),
        (["hybrids", "postage.csv"], "postage.csv: every event is on an excluded item or a detected charge"),
        (["gradient", "sparse.csv"], "needs a second objective"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(run_evaluate, arguments, expected_message):
    Path("three_items.csv").write_text("user,item\n1,a\n1,b\n2,c\n")
    Path("sparse.csv").write_text("user,item\n" + "".join(f"{item % 50},{item}\n" for item in range(200)))
    Path("users.csv").write_text("user,age\nunknown,3\n")
    Path("postage.csv").write_text("user,item,price\n1,POST,9\n")
    assert expected_message in run_evaluate(*arguments, expect_failure=True)


def test_gradient_without_jax_names_the_extra(run_evaluate, movielens_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert ".[gradient]" in run_evaluate("gradient", movielens_directory / "ratings.dat", expect_failure=True)
