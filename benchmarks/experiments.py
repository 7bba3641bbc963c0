"""Time both `paretorec evaluate` commands from process start, on a simulated shop and on MovieLens 1M.

python benchmarks/experiments.py [--movielens ml-1m] [--generations 30] [--epochs 2]

The commands' own defaults are 300 generations and 50 epochs. spea2.py times the search against its baseline.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import measure_command_as_text, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment


def measure_experiments(deployment, datasets, generation_count, epoch_count):
    """Yield a table row for each of `datasets`, which maps a name to the paths of its events, items and users."""
    for name, (events_path, items_path, users_path) in datasets.items():
        commands = (
            ["hybrids", events_path, "--users", users_path, "--generations", generation_count],
            ["gradient", events_path, "--items", items_path, "--epochs", epoch_count],
        )
        yield [name, *(measure_command_as_text(deployment, "evaluate", *arguments) for arguments in commands)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--movielens", type=Path, help="the directory of MovieLens 1M")
    parser.add_argument("--generations", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        datasets = {"A simulated shop of 50,000 events": simulate_shop(seed=1).write_files(directory).values()}
        if options.movielens:
            file_names = ("ratings.dat", "movies.dat", "users.dat")
            datasets["MovieLens 1M"] = [options.movielens.absolute() / file_name for file_name in file_names]
        print_table(
            "The papers' experiments, one seed",
            ["Data", f"`hybrids --generations {options.generations}`", f"`gradient --epochs {options.epochs}`"],
            measure_experiments(Deployment(directory), datasets, options.generations, options.epochs),
        )


if __name__ == "__main__":
    main()
