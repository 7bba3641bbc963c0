"""The error rates of experiments in simulations with a known truth, and CUPED's saving on online-retail.

Usage: python benchmarks/experiment_statistics.py [RUN_COUNT]
"""

import os
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
from timing import print_table

from support.experiment_simulation import Simulation, measure_cuped_saving

FOUR_RATES = (0.03, 0.045, 0.06, 0.075)
NULL_SIMULATIONS = {
    "2 arms, 30,000 users": Simulation((0.03, 0.03)),
    "4 arms, CUPED": Simulation((0.03,) * 4, returning_share=0.1),
    "600 users, split 90 to 10, sigma 2.5": Simulation((0.1, 0.1), 600, sigma=2.5, weights=(9, 1)),
    "600 users, CUPED, sigma 2.5": Simulation((0.1, 0.1), 600, sigma=2.5, returning_share=0.5),
    "4 arms, adaptive, base rate tripling": Simulation((0.02,) * 4, is_adaptive=True, drift=3),
}
LIFT_SIMULATIONS = {
    "20% more buyers": Simulation((0.03, 0.036)),
    "20% larger orders, CUPED": Simulation((0.03, 0.03), spend_factors=(1, 1.2), returning_share=0.1),
    "600 users, twice the buyers, sigma 2.5": Simulation((0.05, 0.1), 600, sigma=2.5),
    "4 arms, adaptive, base rate tripling": Simulation(FOUR_RATES, 24_000, is_adaptive=True, drift=3),
}


def iterate_rows(simulations, measure, run_count):
    """Yield a table row for each of `simulations`. One with more arms is slower, and gets fewer runs."""
    for name, simulation in simulations.items():
        scaled_count = run_count // (len(simulation.rates) - 1)
        yield [name, f"{scaled_count:,}", f"{measure(simulation, scaled_count):.1%}"]


def main(run_count=1000):
    rows = iterate_rows(NULL_SIMULATIONS, Simulation.measure_winner_rate, run_count)
    print_table("Identical arms, 30 looks", ["Experiment", "Runs", "Ever declared a winner"], rows)
    rows = iterate_rows(LIFT_SIMULATIONS, Simulation.measure_coverage, run_count)
    print_table("Planted lifts, 30 looks", ["Experiment", "Runs", "Covered at every look"], rows)
    gains = Simulation(FOUR_RATES, 24_000, 24, sigma=0, is_adaptive=True).measure_gains(run_count // 5)
    print(f"\nAdaptive gain on four arms: mean {gains.mean():.1%}, 5th percentile {np.quantile(gains, 0.05):.1%}")
    if real_data := os.environ.get("REAL_DATA"):
        starts = [datetime(2011, month, 1) for month in (3, 6, 9, 11)]
        print_table(
            "Users that CUPED saves on online-retail, over 28 days",
            ["Look-back in days", *(f"From {start:%B}" for start in starts)],
            (
                [str(days or "All"), *(f"{measure_cuped_saving(Path(real_data), start, days):.0%}" for start in starts)]
                for days in (14, 90, None)
            ),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
