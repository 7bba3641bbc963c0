"""`paretorec recommend` and `paretorec front`: the API's responses, with no server."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from paretorec.errors import InvalidInput
from paretorec_offline.cli.common import create_console, json_option, open_database, replace_unprintable

if TYPE_CHECKING:
    from paretorec.ranking.front import Front
    from paretorec.schemas.requests import RecommendationRequest
    from paretorec.schemas.responses import RecommendationResult, RecommendedItem
    from paretorec.serving.model.snapshot import Generation
    from paretorec.serving.recommender import Recommender

strategy_option = click.option(
    "--strategy", type=click.Choice(["hybrid", "gradient", "pareto-dominance", "pareto-svm"]), default="hybrid"
)
_REQUEST_OPTIONS = [
    click.option("--scenario", metavar="NAME", help="A stored set of fields. Options win over it, and filters add up."),
    click.option("--kind", metavar="KIND", help="The kind of list, such as similar or popular.  [default: for-you]"),
    click.option("--item", "item_ids", multiple=True, metavar="ITEM", help="An item that the list starts from."),
    click.option("--window-days", type=float, help="The period that --kind popular counts.  [default: 7]"),
    click.option("--priority", metavar="WEIGHTS", help="Objective weights, such as accuracy:0.7,novelty:0.3."),
    click.option("--keep", metavar="SHARES", help="Minimum fractions of the best value, such as accuracy:0.95."),
    click.option("-n", "--n", type=int, help="The list length.  [default: 10]"),
    click.option("--category", multiple=True, help="Only items in any of these categories."),
    click.option("--where", multiple=True, metavar="NAME:VALUE", help="Only items with this attribute."),
    click.option("--where-not", multiple=True, metavar="NAME:VALUE", help="No items with this attribute."),
    click.option("--exclude", multiple=True, metavar="ITEM", help="An item to exclude."),
    click.option("--min-price", type=float, help="Only items with at least this price."),
    click.option("--max-price", type=float, help="Only items with at most this price."),
    click.option("--max-age-days", type=float, help="Only items released at most this long ago."),
    click.option("--max-per", multiple=True, metavar="NAME:COUNT", help="At most COUNT items with the same value."),
    click.option("--boost", "boosts", multiple=True, metavar="NAME:VALUE:FACTOR", help="Multiply these items' odds."),
    click.option("--pin", "pins", multiple=True, metavar="ITEM:RANK", help="List this item at this rank."),
    click.option("--repeats", type=click.Choice(["true", "false", "only"]), help="Whether to list consumed items."),
    strategy_option,
]


def add_request_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the options that `build_request` reads."""
    for option in reversed(_REQUEST_OPTIONS):
        command = option(command)
    return command


def build_request(options: dict[str, Any]) -> RecommendationRequest:
    """Return the request for the parsed command-line `options`. Raise InvalidInput for the first invalid one."""
    from pydantic import ValidationError

    from paretorec.schemas.requests import RecommendationRequest

    # An option's default must not override the scenario's value.
    get_source = click.get_current_context().get_parameter_source
    fields = {name: value for name, value in options.items() if get_source(name) is not ParameterSource.DEFAULT}
    try:
        return RecommendationRequest(
            **{name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidInput(f"{first_error['loc'][0]}: {first_error['msg'].removeprefix('Value error, ')}") from None


@contextmanager
def open_recommender() -> Iterator[Recommender]:
    """Yield a Recommender for the configured database, and close both afterwards."""
    from paretorec.serving.recommender import Recommender

    with (
        open_database() as (settings, database),
        closing(Recommender(settings, database, should_warm_up=False)) as recommender,
    ):
        yield recommender


@click.command("recommend")
@click.argument("user_id", metavar="[USER]", required=False)
@add_request_options
@click.option("--explain", is_flag=True, help="Show the history items and the rules behind each item.")
@json_option
def show_recommendations(as_json: bool, **options: Any) -> None:
    """Print the recommendations for USER, or for an anonymous visitor."""
    request = build_request(options)
    with open_recommender() as recommender:
        response = recommender.recommend(request)
        front = _get_serving_front(recommender, response) if response["hybrid"]["expected"] else None
    if as_json:
        click.echo(json.dumps(response))
    else:
        _print_recommendations(response, front)


@click.command("front")
@strategy_option
@click.option(
    "--kind",
    type=click.Choice(["for-you", "bought-together"]),
    default="for-you",
    help="The kind of list that the front was measured on.",
)
@click.option("--all", "show_all", is_flag=True, help="List every hybrid.")
@json_option
def show_front(strategy: str, kind: str, show_all: bool, as_json: bool) -> None:
    """Show the measured trade-offs."""
    from paretorec.serving import fronts
    from paretorec_offline.cli.front_table import print_front_table

    with open_recommender() as recommender:
        state, _ = recommender.read_state()
        generation = _load_generation(recommender, state.generation_id)
        description = fronts.describe_front(generation, recommender.settings, state.default_priority, strategy, kind)
    if as_json:
        click.echo(json.dumps(description))
        return
    if objectives := description["objectives"]:
        front, hybrid_count = fronts.get_front(generation, strategy, kind), len(description["hybrids"])
        click.echo(f"Generation {generation.id} has {hybrid_count} hybrids. These are offline estimates.\n")
        rows = {"default": description["default"]["id"]}
        rows |= {f"{name}:1": front.select_hybrid({name: 1}) for name in objectives[1:]}
        rows |= {f"accuracy:1,{name}:1": front.select_hybrid({"accuracy": 1, name: 1}) for name in objectives[1:]}
        listed_rows = [("", index) for index in range(1, hybrid_count)] if show_all else rows.items()
        is_basket_front = fronts.get_model(generation, kind) is not generation.model
        print_front_table(front, listed_rows, "baskets" if is_basket_front else "users")
    for name, requirement in description["missing_objectives"].items():
        click.echo(f"No {name}: it needs {requirement}.")
    for note in description["notes"]:
        click.echo(note)


def _load_generation(recommender: Recommender, generation_id: int | None) -> Generation:
    """Return the metadata of the generation `generation_id`, or the fallback model if that is None."""
    from paretorec.serving.fronts import load_generation_metadata

    if generation_id is None:
        return recommender.get_current_snapshot()[1].generation
    return load_generation_metadata(recommender.database, generation_id)


def _get_serving_front(recommender: Recommender, response: RecommendationResult) -> Front | None:
    """Return the front that selected the hybrid of `response`, or None if another has become active since."""
    from paretorec.serving import fronts

    generation = recommender.get_current_snapshot()[1].generation
    is_live = fronts.is_live_front(generation, response["strategy"], response["kind"])
    if (generation.id, is_live) != (response["generation"], response["hybrid"]["live"]):
        return None
    return fronts.get_front(generation, response["strategy"], response["kind"])


def _describe_exposure(front: Front, hybrid_id: int) -> Iterator[str]:
    """Yield the lines on the exposure of `hybrid_id`, which are none if `front` was stored without it."""
    from paretorec.ranking.exposure import format_coverage
    from paretorec.ranking.gains import describe_trade_off

    if trade_off := describe_trade_off(front, hybrid_id):
        yield f"Against the most accurate hybrid: {trade_off}."
    if exposure := front.get_exposure(hybrid_id):
        yield (
            f"Its items have a median audience of {exposure.median_audience:,}, and {exposure.list_count:,} lists "
            f"cover {format_coverage(exposure.coverage)} of the catalogue."
        )


def _format_reasons(item: RecommendedItem) -> str:
    explanation = item.get("explanation")
    return "; ".join(reason["title"] or reason["item_id"] for reason in explanation["because"]) if explanation else ""


def _format_rule_shares(item: RecommendedItem) -> str:
    shares = explanation["shares"] if (explanation := item.get("explanation")) else {}
    boosts = [f"{name} {share:+.2f}" for name, share in shares.items() if name.startswith("boosts[")]
    return "; ".join(boosts + [name for name in shares if name.startswith("pins[")])


def _print_recommendations(response: RecommendationResult, front: Front | None) -> None:
    from rich.table import Table

    from paretorec.serving.pipeline.kinds import KINDS

    items = response["items"]
    columns: dict[str, list[str | None]] = {
        "Item": [item["item_id"] for item in items],
        "Title": [item["title"] for item in items],
        "Price": [None if item["price"] is None else f"{item['price']:,.2f}" for item in items],
        "Score": [f"{item['score']:.2f}" for item in items],
        "Because of": [_format_reasons(item) for item in items],
        "Rules": [_format_rule_shares(item) for item in items],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    table = Table(*columns, box=None)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*(replace_unprintable(cell or "") for cell in row))
    create_console().print(table if items else "No item is eligible.")
    if expected := response["hybrid"]["expected"]:
        priority = ",".join(f"{name}:{weight:.2g}" for name, weight in response["priority"].items())
        hybrid_id, front_name = response["hybrid"]["id"], "live" if response["hybrid"]["live"] else "trained"
        source = response["priority_source"]
        click.echo(f"\nPriority {priority} ({source}) chose hybrid {hybrid_id} of the {front_name} front.")
        if KINDS[response["kind"]].is_measured:
            for line in _describe_exposure(front, hybrid_id) if front else ():
                click.echo(line)
            click.echo(f"Expected: {', '.join(f'{name} {value:.3g}' for name, value in expected.items())}.")
    for note in response["notes"]:
        click.echo(replace_unprintable(note))


COMMANDS = [show_recommendations, show_front]
