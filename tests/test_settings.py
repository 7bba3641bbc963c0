"""Loading and validation of settings."""

import re
from pathlib import Path

import pytest

from paretorec.errors import InvalidInput
from paretorec.serving.priorities import matches_rule
from paretorec.settings import DEFAULT_EVENT_TYPES, SearchSettings, Settings, TokenSettings, load_settings

SETTINGS_DOCUMENTATION = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()


@pytest.fixture
def settings_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "paretorec.toml"


def test_documentation_lists_every_setting_and_event_type():
    names = [*Settings.model_fields, *(f"search.{name}" for name in SearchSettings.model_fields), *DEFAULT_EVENT_TYPES]
    names += [f"tokens.{name}" for name in TokenSettings.model_fields]
    names = [name.replace(" ", "_") for name in names]
    assert [name for name in names if f"`{name}`" not in SETTINGS_DOCUMENTATION] == ["search", "tokens"]


def test_documented_example_loads_and_environment_variables_override_it(settings_path, monkeypatch):
    settings_path.write_text(re.search(r"```toml\n(.*?)```", SETTINGS_DOCUMENTATION, re.DOTALL)[1])
    monkeypatch.setenv("PARETOREC_EXCLUDE_ITEMS", '["M"]')
    monkeypatch.setenv("PARETOREC_SEARCH__GENERATIONS", "60")
    settings = load_settings()
    assert (settings.exclude_items, settings.search.generations, len(settings.rules)) == (["M"], 60, 2)
    assert settings.build_event_type_table()["sample"] == [0.5, False, False, False]


def test_rule_matches_numeric_and_boolean_attributes(settings_path):
    settings_path.write_text("[[rules]]\nattributes = { vip = true, tier = 2 }\npriority = { novelty = 1 }")
    (rule,) = load_settings().rules
    assert matches_rule(rule, {"vip": True, "tier": 2.0}, 0)
    assert matches_rule(rule, {"vip": "true", "tier": "2"}, 0)
    assert not matches_rule(rule, {"vip": False, "tier": 2}, 0)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("exclude_item = []", "exclude_item"),
        ("[search]\npopulaton = 9", "search.populaton"),
        ("seed = ", "not valid TOML"),
        ("default_priority = { novelty = 0 }", "above zero"),
        ("default_priority = { novelti = 1 }", "novelti"),
        ("[[rules]]\npriority = { accuracy = 1, margin = 1 }", "margin"),
        ("[[rules]]\nmin_history = 9\nmax_history = 2\npriority = { accuracy = 1 }", "min_history"),
    ],
)
def test_invalid_settings_file_error_names_the_cause(settings_path, text, expected_message):
    settings_path.write_text(text)
    with pytest.raises(InvalidInput, match=expected_message):
        load_settings()


def test_unknown_environment_variable_is_rejected(settings_path, monkeypatch):
    monkeypatch.setenv("PARETOREC_DATABASE", "x")
    with pytest.raises(InvalidInput, match="PARETOREC_DATABASE is not"):
        load_settings()


@pytest.mark.parametrize("prefix", ["PARETOREC", "PARETOREC_REDIS"])
def test_kubernetes_service_variables_are_ignored(settings_path, monkeypatch, prefix):
    variables = {"PORT": "tcp://127.0.0.1:80", "SERVICE_HOST": "127.0.0.1", "SERVICE_PORT": "80"}
    variables |= {"SERVICE_PORT_HTTP": "80", "PORT_80_TCP": "tcp://127.0.0.1:80", "PORT_80_TCP_PROTO": "tcp"}
    for name, value in variables.items():
        monkeypatch.setenv(f"{prefix}_{name}", value)
    assert load_settings().redis_url is None
    monkeypatch.setenv(f"{prefix}_PORT", "9000")
    with pytest.raises(InvalidInput, match=f"{prefix}_PORT is not"):
        load_settings()


def test_settings_file_accepts_a_utf_8_bom_and_rejects_utf_16(settings_path):
    settings_path.write_text('exclude_items = ["é"]\r\n', encoding="utf-8-sig")
    assert load_settings().exclude_items == ["é"]
    settings_path.write_text('exclude_items = ["é"]', encoding="utf-16")
    with pytest.raises(InvalidInput, match="UTF-8"):
        load_settings()


def test_cors_origins_are_normalised_as_browsers_send_them(settings_path):
    origins = ["https://Shop.example:443/", "http://localhost:80", "http://[::1]:8080", "*"]
    expected_origins = ["https://shop.example", "http://localhost", "http://[::1]:8080", "*"]
    assert load_settings(cors_origins=origins).cors_origins == expected_origins
    for origin in ("shop.example", "https://shop.example/cart", "https://*.shop.example", "null"):
        with pytest.raises(InvalidInput, match="cors_origins"):
            load_settings(cors_origins=[origin])
