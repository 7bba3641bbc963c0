"""Trains the product in a home of its own, and replays the test period through the serving pipeline."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.settings import Settings, TrainingSettings
from paretorec.store.database import Database
from paretorec.store.generations import set_active_generation
from paretorec_offline.data_io.parsed_table import Progress
from paretorec_offline.evaluation.backtest.event_log import EventFeed, read_user_ids
from paretorec_offline.evaluation.backtest.periods import Period
from paretorec_offline.training.executor import create_executor
from paretorec_offline.training.pipeline import train_generation
from paretorec_offline.training.validation import LIST_LENGTH


@dataclass(frozen=True)
class ProductLists:
    """The responses at each end of the dial, which is a priority of one objective alone."""

    objectives: list[str]
    """Accuracy first. It is the only one if training could not measure a front."""
    lists: Array
    """int32[ends, cases, LIST_LENGTH], padded with `PADDING_ITEM`."""
    expected: Array
    """float64[ends, cases, objectives]: each response's `expected`, or NaN where that does not apply."""
    report: dict[str, Any]
    """The generation's training report."""


def create_isolated_settings(settings: TrainingSettings, home: Path) -> Settings:
    """Return `settings` with `home` and defaults for the rest, so that no database, Redis or cluster is inherited."""
    return Settings.model_construct(
        home=home, **{name: getattr(settings, name) for name in TrainingSettings.model_fields}
    )


def run_product(log: Database, test: Period, settings: Settings, progress: Progress) -> ProductLists:
    """Train in the empty `settings.home` on the events of `log` before `test`, and request lists before each case."""
    catalogue, cases = test.split.past.catalogue, test.split.cases
    with log.connect() as log_connection, closing(Database.open(settings)) as database:
        user_ids = read_user_ids(log_connection, test.data.user_keys[cases.user_indices])
        progress("store the earlier events", 0)
        feed = EventFeed(log_connection, catalogue, database)
        feed.advance_to(test.start_time)
        item_ids = [record["item_id"] for record in feed.item_records]
        overrides = {
            # The feed writes every item explicitly, so the charges that the import detected must be named.
            "exclude_items": [item_ids[index] for index in np.flatnonzero(catalogue.excluded)],
            # Neither affects a for-you list.
            "learn_baskets": False,
            "stored_pools": 0,
        }
        settings = settings.model_copy(update=overrides)
        report = _train_generation(database, settings, progress)
        with closing(Recommender(settings, database)) as recommender:
            requests = list(zip(cases.histories.request_times.tolist(), user_ids, strict=True))
            return ProductLists(*_replay_requests(recommender, feed, requests, item_ids, progress), report)


def _train_generation(database: Database, settings: Settings, progress: Progress) -> dict[str, Any]:
    with create_executor(settings, lambda stage, fraction: progress(f"train: {stage}", fraction)) as executor:
        generation_id, report = train_generation(database, settings.get_training_settings(), executor)
    with database.write() as connection:
        set_active_generation(connection, generation_id)
    return report


def _replay_requests(
    recommender: Recommender,
    feed: EventFeed,
    requests: list[tuple[float, str]],
    item_ids: list[str],
    progress: Progress,
) -> tuple[list[str], Array, Array]:
    """Return the first three fields of `ProductLists`, given each case's time and user id in `requests`."""
    objectives = recommender.get_current_snapshot()[1].model.fronts["hybrid"].objectives or ["accuracy"]
    indices_by_id = {item_id: index for index, item_id in enumerate(item_ids)}
    lists = np.full((len(objectives), len(requests), LIST_LENGTH), PADDING_ITEM, np.int32)
    expected = np.full((len(objectives), len(requests), len(objectives)), np.nan)
    for step, case in enumerate(sorted(range(len(requests)), key=requests.__getitem__)):
        progress("replay", step / len(requests))
        time, user_id = requests[case]
        feed.advance_to(time)
        recommender.follow_events()
        for end, objective in enumerate(objectives):
            response = recommender.recommend(RecommendationRequest(user_id=user_id, priority={objective: 1}))
            lists[end, case, : len(response["items"])] = [indices_by_id[item["item_id"]] for item in response["items"]]
            if response["expected_applies"]:
                expected[end, case] = [response["hybrid"]["expected"][name] for name in objectives]
    return objectives, lists, expected
