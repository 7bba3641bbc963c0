import json

import numpy as np
import pytest
from click.testing import CliRunner

from paretorec_offline.cli import main


@pytest.fixture(scope="session")
def movielens_directory(tmp_path_factory):
    """A directory of synthetic files in the MovieLens format, generated from four latent factors."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("movielens")
    user_factors, item_factors = rng.normal(size=(500, 4)), rng.normal(size=(400, 4))
    affinities = user_factors @ item_factors.T + rng.normal(size=400) + rng.gumbel(size=(500, 400))
    ratings = [
        f"{user}::{item}::{5 - rank // 20}::{10**9 + rng.integers(10**7)}"
        for user, rated_items in enumerate(np.argsort(-affinities)[:, :50])
        for rank, item in enumerate(rated_items)
    ]
    movies = [f"{item}::Café {item}: Again ({1950 + item % 50})::Drama|Genre{item % 7}" for item in range(400)]
    users = [
        f"{user}::{'FM'[int(factors[0] > 0)]}::25::{int(factors[1] > 0)}::00000"
        for user, factors in enumerate(user_factors)
    ]
    for name, lines in ("ratings", ratings), ("movies", movies), ("users", users):
        (directory / f"{name}.dat").write_text("\n".join(lines), encoding="latin-1")
    return directory


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch):
    """A function that runs `paretorec evaluate` in an empty directory, in-process so that JAX and Numba load once."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, expect_failure=False):
        result = CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)
        assert bool(result.exit_code) == expect_failure, result.output
        if expect_failure:
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run_command
