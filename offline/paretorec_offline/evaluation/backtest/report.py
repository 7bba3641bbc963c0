"""Formats the result of a backtest for a terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from paretorec.ranking.exposure import format_coverage
from paretorec_offline.evaluation.backtest.intervals import Estimate
from paretorec_offline.evaluation.reports import create_table

EXPOSURE_HEADERS = ("Typical\naudience", "Catalogue\nshown")


def format_backtest_report(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield the paragraphs and tables for a `result` of `run_backtest`."""
    training, test = result["training"], result["test"]
    for columns in result["columns"].values():
        yield "Columns: " + ", ".join(f"{column} -> {target}" for column, target in columns.items())
    yield from result["notes"]
    yield ""
    yield (
        f"Trained once, on {training['events']:,} events by {training['users']:,} users on {training['items']:,} "
        f"items, from {training['start']}."
    )
    yield f"Tuned the baselines on the visits from {result['validation']['start']}, and then refitted them."
    yield (
        f"Replayed {test['start']} to {test['end']} UTC, and scored {test['scored_visits']:,} of its "
        f"{test['visits']:,} visits, by {test['users']:,} users. {test['first_visits']:,} were a user's first."
    )
    if not result["settings"]["repeats"]:
        yield "Only items that were new to the user count. To count repeats too, set `repeats = true`."
    yield ""
    table = create_table("", "NDCG@10", "Hit rate@10", *EXPOSURE_HEADERS)
    for name, system in result["systems"].items():
        ndcg, hit_rate = _format_estimate(system["ndcg"], ".4f"), _format_estimate(system["hit_rate"], ".1%")
        table.add_row(name, ndcg, hit_rate, *_format_exposure(system))
    yield from (table, "", format_verdict(result["lead"]), "")
    if dial := result["dial"]:
        yield from _format_dial(dial)
    else:
        yield "The dial was not checked, since `expected` applied to too few lists."
    yield ""
    yield "± is a 95% interval over users."
    yield "Typical audience is the median number of users who had a listed item."


def format_verdict(lead: dict[str, Any]) -> str:
    """Return the sentence that compares the product with the best baseline."""
    difference, baseline = lead["difference"], f"the best baseline, {lead['baseline']}"
    conclusion = {
        "better": f"paretorec beats {baseline}",
        "worse": f"paretorec loses to {baseline}",
        "not significant": f"paretorec is not significantly different from {baseline}",
    }[lead["verdict"]]
    change = f", or {lead['change']['value']:+.0%}" if lead["change"] else ""
    return (
        f"{conclusion}: {difference['value']:+.4f} NDCG@10{change} "
        f"(95% interval {difference['low']:+.4f} to {difference['high']:+.4f})."
    )


def _format_dial(dial: dict[str, Any]) -> Iterator[RenderableType]:
    yield (
        f"Each end of the dial, on the {dial['visits']:,} visits that `expected` applied to, with equal weight for "
        f"each of their {dial['users']:,} users. Changes are from accuracy:1."
    )
    yield ""
    table = create_table("Priority", "Objective", "Expected", "Delivered", *EXPOSURE_HEADERS)
    for priority, end in dial["ends"].items():
        own, accuracy = end["objectives"][priority], end["objectives"]["accuracy"]
        if priority == "accuracy":
            cells = f"{own['expected']:.4f}", _format_estimate(own["delivered"], ".4f")
            table.add_row("accuracy:1", priority, *cells, *_format_exposure(end))
        else:
            table.add_row(f"{priority}:1", priority, *_format_changes(own), *_format_exposure(end))
            table.add_row("", "accuracy", *_format_changes(accuracy))
    yield table
    if uncertain_names := [
        name for name, end in dial["ends"].items() if name != "accuracy" and not _has_gain(end, name)
    ]:
        yield from ("", f"No significant gain was delivered on: {', '.join(uncertain_names)}.")


def _has_gain(end: dict[str, Any], objective: str) -> bool:
    change = end["objectives"][objective]["delivered_change"]
    return change is not None and change["low"] > 0


def _format_changes(objective: dict[str, Any]) -> tuple[str, str]:
    expected, delivered = objective["expected_change"], objective["delivered_change"]
    return "" if expected is None else f"{expected:+.1%}", _format_estimate(delivered, ".1%", "+") if delivered else ""


def _format_estimate(estimate: Estimate, number_format: str, sign: str = "") -> str:
    return f"{estimate['value']:{sign}{number_format}} ±{estimate['high'] - estimate['value']:{number_format}}"


def _format_exposure(system: dict[str, Any]) -> tuple[str, str]:
    return f"{system['median_audience']:,.0f}", format_coverage(system["coverage"])
