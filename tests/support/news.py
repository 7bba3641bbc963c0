"""A simulated news site, whose articles are read only in their first days. Its data ends in 2020."""

import numpy as np

from support.records import build_event

DAY = 86_400
END_TIME = 1_600_000_000.0
USER_COUNT, ARTICLE_COUNT, DAY_COUNT = 150, 400, 40


def simulate_news(event_count=7000, seed=0):
    """Return events in time order. Readers favour fresh articles, of the one of four topics that they follow."""
    rng, articles = np.random.default_rng(seed), np.arange(ARTICLE_COUNT)
    release_times = np.linspace(END_TIME - (DAY_COUNT + 1) * DAY, END_TIME, ARTICLE_COUNT)
    appeal, events = rng.lognormal(0, 1, ARTICLE_COUNT), []
    for timestamp in np.sort(rng.uniform(END_TIME - DAY_COUNT * DAY, END_TIME, event_count)).tolist():
        user, ages = rng.integers(USER_COUNT), (timestamp - release_times) / DAY
        odds = appeal * (ages > 0) * 0.5 ** np.abs(ages) * np.where(articles % 4 == user % 4, 5, 1)
        article = rng.choice(ARTICLE_COUNT, p=odds / odds.sum())
        events.append(build_event(f"reader-{user}", f"article-{article}", timestamp=timestamp))
    return events
