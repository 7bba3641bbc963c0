"""Manifest format 2: stable tags for built-in types, and Python names for the scorers that extensions define."""

import importlib
import json
import pkgutil
import sys
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from typing import get_args, get_type_hints

import numpy as np
import pytest

from paretorec import ranking
from paretorec.ranking.model import Model
from paretorec.ranking.scorers import ItemToItem
from paretorec.store import generations
from paretorec.store.database import Database
from paretorec.store.serialization import FORMAT_VERSION, STORED_TYPES, serialize_value
from support.deployment import Deployment
from support.format_1 import execute_before_migration, install_format_1_home

EXTENSION_SOURCE = """
from dataclasses import dataclass

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import Weighting


@dataclass(frozen=True)
class CustomScorer:
    matrix: CsrMatrix
    weighting: Weighting

    def score(self, histories):
        return self.weighting(histories).matmul(self.matrix)


@dataclass(frozen=True)
class ValidatingScorer:
    table: object

    def __post_init__(self):
        assert (self.table.shape[1], self.table.dtype) == (3, "float32")
"""


@pytest.fixture(scope="module")
def reference_model(tmp_path_factory):
    """Generation 2 of the format 1 home."""
    deployment = install_format_1_home(Deployment(tmp_path_factory.mktemp("home"), database_url=None))
    with closing(Database.open(deployment.settings)) as database:
        return generations.load_model(database, 2, deployment.home)


@pytest.fixture
def extension(tmp_path, monkeypatch):
    """The new module `paretorec.ranking.custom_scorer`."""
    (directory := tmp_path / "extension").mkdir()
    (directory / "custom_scorer.py").write_text(EXTENSION_SOURCE)
    monkeypatch.setattr(ranking, "__path__", [*ranking.__path__, str(directory)])
    yield importlib.import_module("paretorec.ranking.custom_scorer")
    del sys.modules["paretorec.ranking.custom_scorer"], ranking.custom_scorer


def serialize_with_array_bytes(value):
    return serialize_value(value, lambda array: (array.dtype.str, array.shape, array.tobytes()))


def find_reachable_dataclasses(annotation):
    """Return the dataclasses in `annotation` and, recursively, in the annotations of their fields."""
    if is_dataclass(annotation):
        hints = [hint for hint in get_type_hints(annotation).values() if annotation not in get_args(hint)]
        return {annotation}.union(*map(find_reachable_dataclasses, hints))
    return set().union(*map(find_reachable_dataclasses, get_args(annotation)))


def find_scorer_classes():
    modules = [
        importlib.import_module(module.name) for module in pkgutil.walk_packages(ranking.__path__, "paretorec.ranking.")
    ]
    members = [member for module in modules for member in vars(module).values() if isinstance(member, type)]
    return {member for member in members if is_dataclass(member) and hasattr(member, "score")}


def test_every_built_in_dataclass_of_a_model_has_a_tag():
    built_in_modules = {stored_type.__module__ for stored_type, _ in STORED_TYPES.values()}
    # A scorer in any other module is an extension, which needs no tag.
    scorer_classes = {
        scorer_class for scorer_class in find_scorer_classes() if scorer_class.__module__ in built_in_modules
    }
    expected_types = set().union(*map(find_reachable_dataclasses, {Model, *scorer_classes}))
    assert {stored_type for stored_type, _ in STORED_TYPES.values()} == expected_types


@pytest.mark.parametrize("tag", STORED_TYPES)
def test_stored_type_has_one_distinct_key_per_field(tag):
    stored_type, keys = STORED_TYPES[tag]
    assert len(set(keys.split())) == len(keys.split()) == len(fields(stored_type))


def test_migrated_and_new_manifests_contain_no_python_names(deployment, reference_model):
    with closing(Database.open(install_format_1_home(deployment).settings)) as database:
        new_id = generations.write_generation(database, reference_model, {}, [])
        with database.connect() as connection:
            manifests = [
                generations.get_generation(connection, generation_id).manifest for generation_id in (1, 2, new_id)
            ]
    for manifest in manifests:
        assert manifest["format_version"] == FORMAT_VERSION
        text = json.dumps(manifest)
        python_names = ["paretorec", '"class"', '"shape"']
        for stored_type, _ in STORED_TYPES.values():
            python_names += [stored_type.__name__, stored_type.__module__.rpartition(".")[2] + "."]
        assert [name for name in python_names if name in text] == []


def test_extension_scorers_round_trip_through_a_generation(deployment, database, reference_model, extension):
    built_in_scorer = next(scorer for scorer in reference_model.scorers.values() if type(scorer) is ItemToItem)
    scorers = {
        "custom": extension.CustomScorer(built_in_scorer.matrix, built_in_scorer.weighting),
        "validating": extension.ValidatingScorer(np.arange(6, dtype=np.float32).reshape(2, 3)),
    }
    model = replace(reference_model, scorers=scorers)
    generation_id = generations.write_generation(database, model, {}, [])
    generations.verify_generation(database, generation_id)
    loaded_model = generations.load_model(database, generation_id, deployment.home)
    assert list(map(type, loaded_model.scorers.values())) == [extension.CustomScorer, extension.ValidatingScorer]
    assert serialize_with_array_bytes(loaded_model) == serialize_with_array_bytes(model)


def test_extension_scorer_in_a_format_1_manifest_is_migrated(deployment, reference_model, extension):
    manifest_text = "replace(CAST(manifest AS text), 'scorers.ItemToItem', 'custom_scorer.CustomScorer')"
    manifest = f"CAST({manifest_text} AS json)" if deployment.values["database_url"] else manifest_text
    execute_before_migration(install_format_1_home(deployment), f"UPDATE generations SET manifest = {manifest}")
    with closing(Database.open(deployment.settings)) as database:
        generations.verify_generation(database, 2)
        model = generations.load_model(database, 2, deployment.home)
    expected_scorers = {name: scorer for name, scorer in reference_model.scorers.items() if type(scorer) is ItemToItem}
    assert expected_scorers
    for name, expected in expected_scorers.items():
        assert type(model.scorers[name]) is extension.CustomScorer
        assert (
            serialize_with_array_bytes(model.scorers[name])["fields"] == serialize_with_array_bytes(expected)["fields"]
        )


def test_dataclass_outside_the_ranking_package_is_rejected(extension):
    external_class = type("ExternalScorer", (extension.CustomScorer,), {"__module__": "elsewhere"})
    with pytest.raises(TypeError, match=r"ExternalScorer must be defined under paretorec\.ranking"):
        serialize_with_array_bytes(external_class(None, None))
