"""Simulated experiments with a known truth, on arrays. The tests and `benchmarks/experiment_statistics.py` share it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from paretorec.experiments.allocation import adapt_shares, compute_initial_shares
from paretorec.experiments.decision import make_decision
from paretorec.experiments.planning import estimate_baseline
from paretorec.experiments.statistics import Sample, cap_outliers, compare_with_control, compute_sample_ratio_p_value


def build_sample(arms, values, covariates=None, shares=None):
    """Return a sample of one period, with one row for each user. `shares` defaults to equal ones."""
    arms, values = np.asarray(arms, np.int64), np.asarray(values, np.float64)
    shares = compute_initial_shares(shares or [None] * (arms.max(initial=1) + 1), is_adaptive=False)
    covariates = np.zeros(len(arms)) if covariates is None else np.asarray(covariates, np.float64)
    return Sample(shares[None], np.zeros_like(arms), arms, values, covariates, np.ones(len(arms)))


@dataclass
class Simulation:
    rates: tuple
    """Each arm's conversion rate."""
    user_count: int = 30_000
    look_count: int = 30
    sigma: float = 1.5
    """Of a buyer's log-normal spend. 0 gives a conversion metric."""
    spend_factors: tuple | None = None
    """Each arm's multiplier of spend."""
    weights: tuple | None = None
    is_adaptive: bool = False
    drift: float = 1.0
    """The base rate at the last look over that at the first."""
    returning_share: float = 0.0
    """The share of users with earlier spend, which predicts their later spend."""

    def get_true_lifts(self):
        means = np.array(self.rates) * (self.spend_factors or 1)
        return means[1:] / means[0] - 1

    def iterate_looks(self, seed):
        """Yield the sample, the comparisons and the decision at each look."""
        rng, arm_count = np.random.default_rng(seed), len(self.rates)
        shares = [compute_initial_shares(self.weights or [None] * arm_count, self.is_adaptive)]
        columns = np.empty((5, 0))
        for base_rate in np.geomspace(1, self.drift, self.look_count):
            columns = np.hstack([columns, self._draw_rows(rng, shares, base_rate)])
            sample = cap_outliers(Sample(np.array(shares), *columns[:2].astype(np.int64), *columns[2:]))
            comparisons = compare_with_control(sample, shares[0] * self.user_count)
            yield sample, comparisons, make_decision(comparisons, compute_sample_ratio_p_value(sample), False)
            if self.is_adaptive:
                shares.append(adapt_shares(sample, comparisons, shares[-1], rng))

    def _draw_rows(self, rng, shares, base_rate):
        """Return float64[5, rows], the columns of `Sample`. Users whose values are all 0 share a row in each arm."""
        size, arm_count = self.user_count // self.look_count, len(self.rates)
        arms = rng.choice(arm_count, size, p=shares[-1])
        is_returning = rng.random(size) < self.returning_share
        wealth = rng.lognormal(0, self.sigma, size)
        has_bought = rng.random(size) < np.take(self.rates, arms) * base_rate * np.where(is_returning, 5, 1)
        values = has_bought * wealth * np.take(self.spend_factors or [1] * arm_count, arms)
        covariates = is_returning * wealth * rng.lognormal(0, 0.5, size)
        is_active = has_bought | is_returning
        active_rows = np.array([arms, values, covariates, np.ones(size)])[:, is_active]
        zeros, inactive_counts = np.zeros(arm_count), np.bincount(arms[~is_active], minlength=arm_count)
        inactive_rows = np.array([np.arange(arm_count), zeros, zeros, inactive_counts])[:, inactive_counts > 0]
        rows = np.hstack([active_rows, inactive_rows])
        return np.vstack([np.full(rows.shape[1], len(shares) - 1), rows])

    def measure_winner_rate(self, run_count):
        """Return the share of runs that declare a winner at any look."""
        runs = (self.iterate_looks(seed) for seed in range(run_count))
        return np.mean([any(decision.name == "winner" for *_, decision in looks) for looks in runs])

    def measure_coverage(self, run_count):
        """Return the share of runs in which every arm's interval holds its true lift at every look."""
        lifts = self.get_true_lifts()

        def is_covered(comparisons):
            return all(lower <= lift <= upper for (_, lower, upper), lift in zip(comparisons, lifts, strict=True))

        runs = (self.iterate_looks(seed) for seed in range(run_count))
        return np.mean([all(is_covered(comparisons) for _, comparisons, _ in looks) for looks in runs])

    def measure_gains(self, run_count):
        """Return each run's gain over an even split, as a fraction of the gain from always serving the best arm."""
        samples = [list(self.iterate_looks(seed))[-1][0] for seed in range(run_count)]
        rates = np.array([np.average(self.rates, weights=sample.count_users()) for sample in samples])
        return (rates - np.mean(self.rates)) / (max(self.rates) - np.mean(self.rates))


def measure_cuped_saving(real_data, start, lookback_days=None, duration_days=28):
    """Return the fraction of users that CUPED saves on online-retail, for an experiment on revenue from `start`.

    Its users are the customers with any invoice line in the `duration_days` from that date.
    """
    lines = pl.read_csv(real_data / "online-retail" / "online_retail.csv.gz", infer_schema=False)
    day = (pl.col("InvoiceDate").str.to_datetime() - start).dt.total_days(fractional=True)
    revenue = pl.col("Quantity").cast(float) * pl.col("UnitPrice").cast(float)
    is_during = day.is_between(0, duration_days, closed="left")
    is_before = day.is_between(-(lookback_days or np.inf), 0, closed="left")
    customers = (
        lines.drop_nulls("CustomerID")
        .group_by("CustomerID")
        .agg(after=revenue.filter(is_during).sum(), before=revenue.filter(is_before).sum(), is_enrolled=is_during.any())
        .filter("is_enrolled")
    )
    arms = np.zeros(len(customers))
    adjusted, unadjusted = (
        estimate_baseline(cap_outliers(build_sample(arms, customers["after"], covariates)))
        for covariates in (customers["before"], None)
    )
    return 1 - adjusted.variance / unadjusted.variance
