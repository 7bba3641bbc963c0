import numpy as np
import pytest
from scipy.stats import ttest_rel

from paretorec.settings import TrainingSettings
from paretorec_offline.evaluation.data_loader import Source, load_experiment_data
from paretorec_offline.evaluation.mitrevski.experiment import EpochMetrics, split_users, tune_learning_rate
from paretorec_offline.evaluation.ribeiro import baselines
from paretorec_offline.evaluation.ribeiro.experiment import compute_p_values
from paretorec_offline.evaluation.ribeiro.protocol import Ratings, convert_amounts_to_stars, split_ratings
from paretorec_offline.gradient.holdout import select_usable_likes


@pytest.fixture(scope="module")
def experiment_data(movielens_directory):
    sources = (Source(movielens_directory / f"{name}.dat") for name in ("ratings", "movies", "users"))
    return load_experiment_data(*sources, TrainingSettings())


@pytest.fixture(scope="module")
def probe_splits(experiment_data):
    """The validation cases and the test cases."""
    return split_ratings(Ratings.from_experiment_data(experiment_data), np.random.default_rng(0))


def build_dense_matrix(data, entry_values):
    """Return float64[users, items], with items indexed by key, which is the same in every split."""
    matrix = np.zeros((data.user_count, data.item_count))
    matrix[data.user_indices, data.catalogue.keys[data.histories.items]] = entry_values
    return matrix


def load_catalogue(directory, sales_text, items_text=None, **settings):
    (directory / "sales.csv").write_text(sales_text)
    (directory / "items.csv").write_text(items_text or "")
    item_source = Source(directory / "items.csv") if items_text else None
    data = load_experiment_data(Source(directory / "sales.csv"), item_source, None, TrainingSettings(**settings))
    return data.dataset.catalogue


@pytest.mark.parametrize(("rating_scale", "expected"), [(None, [4, 5, 5]), (10, [2, 2.5, 5])])
def test_rating_scale_ignores_an_outlier(tmp_path, rating_scale, expected):
    (tmp_path / "ratings.csv").write_text("user_id,item_id,rating\n" + "a,x,4\na,y,5\n" * 20 + "a,z,45\n")
    settings = TrainingSettings(rating_scale=rating_scale)
    assert load_experiment_data(Source(tmp_path / "ratings.csv"), None, None, settings).stars.tolist() == expected


def test_movielens_files_load_without_column_names_and_with_years_from_titles(experiment_data):
    data = experiment_data.dataset
    assert np.bincount(experiment_data.stars.astype(int)).tolist() == [0, 0, 0, 5000, 10_000, 10_000]
    assert np.array_equal(data.histories.liked, experiment_data.stars >= 3.5)
    years = data.catalogue.released.astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970
    assert (years.min(), years.max()) == (1950, 1999)
    assert (np.diff(data.histories.user_features.indptr) == 4).all()
    assert (np.diff(data.audience) <= 0).all()


def test_items_file_overrides_sales_lines_and_excluded_items_are_dropped(tmp_path):
    sales_text = "user,item,price\n1,a,2\n2,a,2\n3,a,2\n1,b,3\n2,b,3\n1,c,4\n1,d,9\n"
    items_text = "item,price,title\nb,,B\nz,1,Z\na,7,Wine (1999)\n"
    catalogue = load_catalogue(tmp_path, sales_text, items_text, exclude_items=["d"])
    assert catalogue.prices.tolist() == [7, 3, 4]
    assert np.isnan(catalogue.released).all()


@pytest.mark.parametrize(
    ("items_text", "settings", "expected_prices"),
    [
        (None, {}, [2]),
        ("item,title\n10001,Mug\n", {}, [2]),
        (None, {"include_items": ["POST"]}, [2, 9]),
        ("item,title\nC2,Carriage\n", {}, [2, 50]),
        ("item,title\n10001,Mug\nC2,Carriage\n", {"exclude_items": ["C2"]}, [2]),
    ],
)
def test_detected_charges_are_dropped_unless_included_or_listed(tmp_path, items_text, settings, expected_prices):
    sales_text = "user,item,title,price\n1,10001,Mug,2\n1,POST,Postage,9\n1,C2,Carriage,50\n"
    assert sorted(load_catalogue(tmp_path, sales_text, items_text, **settings).prices) == expected_prices


def test_each_case_has_one_held_out_top_rating_among_unrated_items(experiment_data, probe_splits):
    all_ratings = build_dense_matrix(experiment_data.dataset, experiment_data.stars)
    validation_training, test_training = (
        build_dense_matrix(cases.paper_data, cases.paper_data.histories.strength) for cases in probe_splits
    )
    rating_counts = [(ratings > 0).sum() for ratings in (all_ratings, test_training, validation_training)]
    assert rating_counts == [25_000, 24_650, 24_305]
    assert np.array_equal(validation_training, test_training * (validation_training > 0))
    source_matrices, training_matrices = (test_training, all_ratings), (validation_training, test_training)
    for cases, source, training in zip(probe_splits, source_matrices, training_matrices, strict=True):
        cells = cases.user_indices[:, None], cases.data.catalogue.keys[cases.items]
        assert len(cases.user_indices) == (source - training == 5).sum()
        assert (cases.relevant.sum(axis=1) == 1).all()
        assert (np.diff(cases.items) > 0).all()
        assert np.array_equal(all_ratings[cells], 5 * cases.relevant)
        assert not training[cells].any()


def test_metrics_match_the_papers_equations(probe_splits):
    _, cases = probe_splits
    scores = np.random.default_rng(0).normal(size=cases.items.shape).astype(np.float32) + 2 * cases.relevant
    stars = cases.paper_data.build_entry_matrix(cases.paper_data.histories.strength).toarray()
    stars = np.pad(stars, ((0, 0), (0, cases.data.item_count - stars.shape[1])))
    normalised_likes = (stars == 5) / np.sqrt(np.maximum((stars == 5).sum(axis=0), 1))
    distances, discounts = 1 - normalised_likes.T @ normalised_likes, 0.85 ** np.arange(20)
    pair_weights = [[discounts[max(1, j - i) - 1] * (j != i) for j in range(20)] for i in range(20)]
    expected = []
    for order, items, relevant in zip(np.argsort(-scores), cases.items, cases.relevant, strict=True):
        rank, top_items = relevant[order].argmax() + 1, items[order[:20]]
        mean_distances = np.average(distances[np.ix_(top_items, top_items)], axis=1, weights=pair_weights)
        epc = np.average(1 - (stars[:, top_items] > 0).mean(axis=0), weights=discounts)
        eild = np.average(mean_distances, weights=discounts)
        expected.append([rank <= 1, rank <= 5, rank <= 10, rank <= 20, epc, eild, 21 - min(21, rank)])
    expected = np.array(expected)
    assert cases.evaluate_scores(scores) == pytest.approx(expected[:, :-1], abs=1e-3)
    [fitness] = cases.build_search_batch(scores[:, None].astype(np.float32)).evaluate_mean(np.ones((1, 1)))
    _, _, recall_10, recall_20, epc, eild, accuracy = expected.mean(axis=0)
    assert fitness == pytest.approx([accuracy, epc, recall_20 - recall_10, eild], abs=1e-4)


@pytest.mark.parametrize("score", [0, -3, 1000])
def test_relevant_item_ranks_last_among_ties(probe_splits, score):
    _, cases = probe_splits
    assert not cases.evaluate_scores(np.full(cases.items.shape, score, np.float32))[:, :4].any()


def test_play_counts_convert_to_stars_by_rank_within_each_user():
    user_indices, play_counts = np.array([0, 0, 0, 0, 0, 1, 1]), np.array([7, 900, 7, 1, 30, 2, 1.0])
    assert convert_amounts_to_stars(user_indices, play_counts).tolist() == [1, 4, 1, 0, 3, 2.5, 0]


def test_equal_weight_borda_and_dominance_scores_match_known_values():
    scores = np.array([[[9, 2, 1, 0], [0, 2, 3, 0]]], np.float32)
    assert baselines.compute_equal_weight_scores(scores).tolist() == [[4.5, 2, 2, 0]]
    assert baselines.compute_borda_scores(scores).tolist() == [[5.5, 6, 6, 2.5]]
    scores[0, 0, 1] = 1
    assert np.argsort(-baselines.compute_dominance_scores(scores)).tolist() == [[2, 0, 1, 3]]


def test_stream_learns_the_weight_of_the_informative_constituent(probe_splits):
    rng, (validation, test) = np.random.default_rng(0), probe_splits
    validation_scores, test_scores = (
        rng.normal(size=(len(cases.items), 2, cases.items.shape[1])) for cases in probe_splits
    )
    validation_scores[:, 1] -= 9 * validation.relevant
    test_scores[:, 1] -= 9 * test.relevant
    stream_scores = baselines.compute_stream_scores(validation, validation_scores, test, test_scores)
    assert test.evaluate_scores(stream_scores)[:, 0].all()


def test_p_values_are_unchanged_by_duplicating_a_users_cases():
    method_metrics, baseline_metrics = np.random.default_rng(0).normal(size=(2, 30, 2))
    expected = ttest_rel(method_metrics, baseline_metrics).pvalue
    differences = np.tile(method_metrics - baseline_metrics, (5, 1))
    assert compute_p_values(differences, np.tile(np.arange(30), 5)) == pytest.approx(expected)
    assert compute_p_values(np.zeros((30, 1)), np.arange(30)).tolist() == [1]


def test_user_splits_are_90_5_5_disjoint_and_share_validation_users(experiment_data):
    def identify_users(likes):
        return {row.tobytes() for row in likes.toarray() > 0}

    def identify_holdout_users(holdout):
        return identify_users(holdout.input_likes.to_scipy() + holdout.outcomes.relevant.to_scipy())

    data = experiment_data.dataset
    splits = split_users(data, select_usable_likes(data, 5000)[1], [0, 1])
    for split in splits:
        user_sets = identify_users(split.training_likes), *map(identify_holdout_users, (split.validation, split.test))
        assert [*map(len, user_sets), len(set.union(*user_sets))] == [450, 25, 25, 500]
    assert identify_holdout_users(splits[0].validation) == identify_holdout_users(splits[1].validation)
    assert identify_holdout_users(splits[0].test) != identify_holdout_users(splits[1].test)


def test_checkpoints_are_selected_on_validation_and_reported_on_test():
    metrics = EpochMetrics(validation=np.array([[1.0, 1], [3, 2], [2, 3]]), test=np.array([[9.0, 9], [4, 1], [1, 4]]))
    assert metrics.compute_test_front().tolist() == [[4, 1], [1, 4]]


@pytest.mark.parametrize(
    ("best_rate", "expected_rates"),
    [(1, [0.33, 1, 3]), (9, [1, 3, 9, 27]), (0.3, [0.11, 0.33, 1, 3]), (1e9, [1, 3, 9, 27, 81])],
)
def test_tuning_brackets_the_best_rate_within_a_bounded_grid(best_rate, expected_rates):
    assert sorted(tune_learning_rate(lambda rate: -abs(np.log(rate / best_rate)), 1)) == expected_rates
