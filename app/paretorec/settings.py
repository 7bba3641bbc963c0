"""Settings, from `PARETOREC_*` variables, then `paretorec.toml` in the working directory, then the defaults here."""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from paretorec.errors import InvalidInput

ENV_PREFIX = "PARETOREC_"
SETTINGS_FILE_NAME = "paretorec.toml"
OBJECTIVES = ("accuracy", "novelty", "diversity", "revenue", "recency")
_SERVICE_LINK_PATTERN = re.compile(r"\w+_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_\w+)=.*|\w+_PORT=(tcp|udp|sctp)://.*")
"""Matches `NAME=value` for the variables that Kubernetes injects for a Service named `paretorec` or `paretorec-*`."""


def _require_positive_weight(priority: dict[str, float]) -> dict[str, float]:
    if not any(priority.values()):
        raise ValueError("at least one objective must have a weight above zero")
    return priority


def _validate_origin(origin: str) -> str:
    """Return `origin` as a browser sends it: in lower case, with no trailing slash or default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+", origin):
        raise ValueError(f"write an origin as scheme://host[:port] with no path, or * alone, not {origin!r}")
    return origin


Share = Annotated[float, Field(ge=0, le=1)]
Priority = Annotated[
    dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]], AfterValidator(_require_positive_weight)
]


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class EventType(SettingsSection):
    weight: float = 1
    had: bool = True
    """Whether the event marks the item as consumed, which excludes it from the user's lists unless `repeats` is set."""
    buys: bool = True
    """Whether the event is a purchase, whose price the revenue objective counts."""
    returns: bool = False
    """Whether the event reverses a purchase, as a negative `value` does."""
    browsing: bool = False
    """Whether `had` expires after 30 minutes. This applies only if the data has priced purchases."""


def _map_event_types(names: str, event_type: EventType) -> dict[str, EventType]:
    """Map each of the whitespace-separated `names` to `event_type`, also with spaces instead of underscores."""
    return {spelling: event_type for name in names.split() for spelling in (name, name.replace("_", " "))}


# Each entry lists generic names, Gorse's among them; then Google Analytics 4's; then Segment's.
DEFAULT_EVENT_TYPES = (
    _map_event_types(
        "impression  view_item_list view_promotion view_search_results"
        " product_list_viewed product_list_filtered products_searched promotion_viewed",
        EventType(weight=0, had=False, buys=False),
    )
    | _map_event_types(
        "remove_from_cart remove_from_wishlist  product_removed product_removed_from_wishlist",
        EventType(weight=0, buys=False, browsing=True),
    )
    | _map_event_types(
        "* view click  page_view view_item select_item select_content select_promotion view_cart begin_checkout"
        " add_shipping_info add_payment_info  product_viewed product_clicked promotion_clicked cart_viewed"
        " checkout_started checkout_step_viewed checkout_step_completed payment_info_entered",
        EventType(weight=1, buys=False, browsing=True),
    )
    | _map_event_types(
        "cart addtocart wishlist like star favorite favourite share  add_to_cart add_to_wishlist  product_added"
        " product_added_to_wishlist wishlist_product_added_to_cart product_shared cart_shared",
        EventType(weight=2, buys=False, browsing=True),
    )
    | _map_event_types(
        "play listen watch read rate rating review  video_start video_complete"
        " video_content_started video_content_completed product_reviewed",
        EventType(weight=1, buys=False),
    )
    | _map_event_types("purchase transaction order buy  in_app_purchase  order_completed", EventType(weight=4))
    | _map_event_types("skip", EventType(weight=-0.5, buys=False))
    | _map_event_types("dislike", EventType(weight=-2, buys=False))
    | _map_event_types("return refund  order_refunded order_cancelled", EventType(returns=True))
)


class PriorityRule(SettingsSection):
    """A priority for the users who meet every condition given. The first matching rule applies."""

    priority: Priority
    min_history: int = Field(0, ge=0)
    max_history: int | None = Field(None, ge=0)
    attributes: dict[str, str | bool | int | float] = {}

    @model_validator(mode="after")
    def _validate_history_range(self) -> Self:
        if self.max_history is not None and self.min_history > self.max_history:
            raise ValueError(
                f"min_history={self.min_history} exceeds max_history={self.max_history}, so the rule matches no user"
            )
        return self


class SearchSettings(SettingsSection):
    population: int = Field(100, ge=8, le=1000)
    generations: int = Field(50, ge=1, le=10_000)
    front_size: int = Field(200, ge=1, le=2000)
    accuracy_floor: Share = 0.7
    late_hits_floor: Share = 0.6


class TokenSettings(SettingsSection):
    """Limits on what a browser token may send."""

    requests_per_minute: int = Field(300, ge=1, le=10**6)
    max_value: float = Field(100, ge=0)
    attributes: list[str] = []
    """The item attributes that a token may filter or rank by."""
    event_types: list[str] | None = None
    """None allows untyped events, and every known type that is not a return."""


class TrainingSettings(SettingsSection):
    """The settings that affect a generation. A job may override any of them for one run."""

    seed: int = Field(0, ge=0, lt=2**31)
    effort: Literal["normal", "high"] = "normal"
    gradient: bool = False
    learn_baskets: bool = True
    objectives: list[str] | None = None
    """None selects every objective that the data supports. Accuracy is always included."""
    attribute_objectives: list[str] = []
    constituents: list[str] | None = None
    search: SearchSettings = SearchSettings()
    event_types: dict[str, EventType] = {}
    """Merged into `DEFAULT_EVENT_TYPES`. A type that is in neither uses the entry `*`."""
    rating_scale: float | None = Field(None, gt=0)
    """The highest rating. None infers it from the data."""
    lookback_days: float | None = Field(None, gt=0)
    repeats: bool = False
    exclude_items: list[str] = []
    include_items: list[str] = []
    """Ids of items that the importer detected as charges, but that are products."""
    stored_pools: int = Field(20_000, ge=0)
    live_window_size: int = Field(250_000, ge=100, le=20_000_000)
    """The number of latest user-item pairs that live signals are computed from."""

    @property
    def is_high_effort(self) -> bool:
        """Whether a run adds the sequence network and widens its searches."""
        return self.effort == "high"

    def resolve_event_types(self) -> dict[str, EventType]:
        """Return the built-in types, overridden by `event_types`, keyed by their names as events store them."""
        overrides = {name.strip().lower(): event_type for name, event_type in self.event_types.items()}
        return DEFAULT_EVENT_TYPES | overrides

    def build_event_type_table(self) -> dict[str, list[float]]:
        """Return `[weight, had, buys, returns]` by event type, the format of `ranking.history.EventWeighting`."""
        return {
            name: [event_type.weight, event_type.had, event_type.buys, event_type.returns]
            for name, event_type in self.resolve_event_types().items()
        }

    def find_unknown_event_types(self, type_names: Iterable[str | None]) -> list[str]:
        """Return the distinct `type_names`, sorted, that are neither built in nor in `event_types`."""
        return sorted({name for name in type_names if name is not None} - self.resolve_event_types().keys())


class Settings(BaseSettings, TrainingSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter="__", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=lambda: user_data_path("paretorec"))
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    dask_address: str | None = None
    api_key: SecretStr | None = None
    admin_key: SecretStr | None = None
    cors_origins: list[Annotated[str, AfterValidator(_validate_origin)]] = []
    tokens: TokenSettings = TokenSettings()

    default_priority: Priority | None = None
    rules: list[PriorityRule] = []
    cache_megabytes: int = Field(256, ge=1)
    cache_seconds: int = Field(3600, ge=1)

    impression_retention_days: float = Field(30, ge=0, le=36_500)
    """How long each served list is stored. 0 disables the impression log."""
    attribution_window_hours: float = Field(24, ge=0, le=8760)
    """How long after a list an event with no `request_id` can belong to it."""

    schedule: str | None = None
    """A cron expression, in UTC."""
    generations_kept: int = Field(5, ge=1)
    collapse_floor: Share = 0.5
    """A new generation is not activated if its accuracy is below this fraction of the active one's."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @model_validator(mode="after")
    def _validate_priority_objectives(self) -> Self:
        """Reject unknown objectives. Serving ignores those that the front lacks, so a typo would go undetected."""
        known_objectives = dict.fromkeys([*OBJECTIVES, *self.attribute_objectives, *(self.objectives or ())])
        for priority in (self.default_priority or {}, *(rule.priority for rule in self.rules)):
            for name in priority.keys() - known_objectives:
                raise ValueError(
                    f"a priority names {name!r}, which is not one of {', '.join(known_objectives)}. "
                    "List a custom objective in attribute_objectives or objectives"
                )
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        path = Path(SETTINGS_FILE_NAME)
        toml_text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
        return init_settings, env_settings, InitSettingsSource(settings_cls, tomllib.loads(toml_text))

    def resolve_token_event_types(self) -> set[str | None]:
        """Return the event types that a browser token may send. None stands for an event with no type."""
        if self.tokens.event_types is not None:
            return {name.strip().lower() for name in self.tokens.event_types}
        return {None, *(name for name, event_type in self.resolve_event_types().items() if not event_type.returns)}

    def get_training_settings(self, **overrides: Any) -> TrainingSettings:
        """Return the training settings with `overrides` applied. A `search` override is merged key by key."""
        values = self.model_dump(include=set(TrainingSettings.model_fields))
        search = values["search"] | overrides.pop("search", {})
        return TrainingSettings(**(values | overrides | {"search": search}))


def _is_service_link(variable: str, value: str) -> bool:
    return _SERVICE_LINK_PATTERN.fullmatch(f"{variable}={value}") is not None


def load_settings(**overrides: Any) -> Settings:
    """Return the settings with `overrides` applied. Raise InvalidInput for an unknown or invalid setting."""
    for variable, value in os.environ.items():
        key = variable.removeprefix(ENV_PREFIX).split("__")[0].lower()
        if (
            variable.startswith(ENV_PREFIX)
            and key not in Settings.model_fields
            and not _is_service_link(variable, value)
        ):
            raise InvalidInput(f"{variable} is not a setting. The settings are: {', '.join(Settings.model_fields)}.")
    try:
        return Settings(**overrides)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{SETTINGS_FILE_NAME} is not valid TOML: {error}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{SETTINGS_FILE_NAME} is not valid UTF-8. Save it with that encoding.") from None
    except SettingsError as error:
        raise InvalidInput(f"{error}. In an environment variable, write a list or a table as JSON.") from None
    except ValidationError as error:
        messages = [
            (f"{'.'.join(map(str, detail['loc']))}: " if detail["loc"] else "")
            + ("not a setting" if detail["type"] == "extra_forbidden" else detail["msg"].removeprefix("Value error, "))
            for detail in error.errors()
        ]
        raise InvalidInput(
            f"Invalid settings in {SETTINGS_FILE_NAME} or {ENV_PREFIX}* variables. {'; '.join(messages)}"
        ) from None
