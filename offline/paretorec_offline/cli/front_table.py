"""The tables of trade-offs that `paretorec front` and `paretorec train` print."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from paretorec_offline.cli.common import create_console

if TYPE_CHECKING:
    from paretorec.ranking.front import Front

MARGIN_MARKER = "~"
REFERENCE_LABEL = "(most accurate)"


def print_front_table(front: Front, rows: Collection[tuple[str, int]], audience_unit: str = "users") -> None:
    """Print the most accurate hybrid, each (label, hybrid id) of `rows`, and the cheapest gain on each objective.

    `audience_unit` names what the front's audiences count.
    """
    from rich.table import Table

    from paretorec.ranking.gains import format_change, is_within_margin

    if front.coverages:
        _print_exposure_table(front, rows, audience_unit)
    table = Table("Priority", "Hybrid", *front.objectives, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    table.add_row(REFERENCE_LABEL, "0", *(f"{value:.4g}" for value in front.expected[0]))
    within_margin = is_within_margin(front)
    for label, hybrid_id in rows:
        cells = [
            format_change(front, hybrid_id, name) + (MARGIN_MARKER if hybrid_id and is_uncertain else "")
            for name, is_uncertain in zip(front.objectives, within_margin[hybrid_id], strict=True)
        ]
        table.add_row(label, str(hybrid_id), *cells)
    console = create_console()
    console.print(table)
    console.print(f"{MARGIN_MARKER} marks a change that is within its 95% margin of error.")
    for objective in front.objectives[1:]:
        console.print(f"\n{_describe_cheapest_gain(front, objective)}", soft_wrap=True)


def _print_exposure_table(front: Front, rows: Collection[tuple[str, int]], audience_unit: str) -> None:
    """Print the median audience and coverage of `rows`. One table with the objectives would exceed 80 columns."""
    from rich.table import Table

    from paretorec.ranking.exposure import format_coverage
    from paretorec.ranking.gains import format_change

    table = Table("Priority", "Hybrid", "typical audience", "catalogue shown", "accuracy", box=None, pad_edge=False)
    for label, hybrid_id in [(REFERENCE_LABEL, 0), *rows]:
        audience, coverage = front.median_audiences[hybrid_id], format_coverage(front.coverages[hybrid_id])
        accuracy_change = format_change(front, hybrid_id, "accuracy") if hybrid_id else ""
        table.add_row(label, str(hybrid_id), f"{audience:,}", coverage, accuracy_change)
    console = create_console()
    console.print(table)
    console.print(f"Typical audience is the median number of {audience_unit} that had a listed item.")
    console.print(f"Catalogue shown is the share of items that appear in {front.list_count:,} lists.\n")


def _describe_cheapest_gain(front: Front, objective: str) -> str:
    """Return the description of the cheapest gain on `objective`, with the options that select its hybrid."""
    from paretorec.ranking.gains import describe_trade_off, find_cheapest_gain
    from paretorec.ranking.priority_inversion import find_priority_for_hybrid

    gain = find_cheapest_gain(front, objective)
    if gain.hybrid_id == 0:
        return str(gain.note)
    inversion = find_priority_for_hybrid(front, gain.hybrid_id, preferred_objective=objective)
    options = [
        f"--{option} " + ",".join(f"{name}:{value:g}" for name, value in values.items() if value)
        for option, values in (("priority", inversion.priority), ("keep", inversion.keep))
        if any(values.values())
    ]
    target = (
        "it"
        if inversion.hybrid == gain.hybrid_id
        else f"the nearest that a priority selects, hybrid {inversion.hybrid}"
    )
    trade_off = describe_trade_off(front, gain.hybrid_id)
    headline = f"More {objective} (hybrid {gain.hybrid_id}): {trade_off}.\n  " if trade_off else ""
    return f"{headline}{gain.note}\n  To get {target}: {' '.join(options)}"
