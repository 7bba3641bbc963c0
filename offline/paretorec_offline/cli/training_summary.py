"""The summary that `paretorec train` prints after a run."""

from typing import Any

from paretorec.ranking.front import Front
from paretorec_offline.cli.common import create_console
from paretorec_offline.cli.front_table import print_front_table

REPEAT_HINT_THRESHOLD = 0.2
"""Above this share of repeat interactions, the summary suggests the `repeats` setting."""


def print_summary(generation_id: int, report: dict[str, Any], front: Front, basket_front: Front | None = None) -> None:
    """Print the counts, constituents and notes in a generation's `report`, then the fronts that were measured."""
    console = create_console()
    console.print(
        "Generation {}: {events:,} events, {users:,} users, {items:,} items.".format(generation_id, **report["counts"])
    )
    console.print(f"Constituents: {', '.join(report['constituents'])}.")
    exclusion_reasons = report["left_out"]
    for reason in dict.fromkeys(exclusion_reasons.values()):
        excluded_names = [name for name in exclusion_reasons if exclusion_reasons[name] == reason]
        console.print(f"Excluded ({reason}): {', '.join(excluded_names)}.")
    repeat_share = report["repeat_share"]
    should_suggest_repeats = repeat_share > REPEAT_HINT_THRESHOLD and not report["settings"]["repeats"]
    suggestion = " Set `repeats = true` to recommend consumed items." if should_suggest_repeats else ""
    console.print(
        f"Repeats: {repeat_share:.0%} of the time, users returned to an item that they already had.{suggestion}"
    )
    if live := report.get("live"):
        console.print(
            "Live signals: replaying the last {validation_days:g} days, accuracy is {accuracy:.3f} with them and "
            "{accuracy_without:.3f} without.".format(**live)
        )
    if "recall" in (new_items := report.get("new_items", {})):
        console.print(
            "New items: among {held_out_items:,} held-out items, the ten that content predicts hold {recall:.0%} of a "
            "user's likes, against {recall_by_chance:.0%} by chance.".format(**new_items)
        )
    elif new_items:
        console.print(
            f"New items take their nearest neighbour's scores: a learnt map needs {new_items['requirement']}."
        )
    for note in report["notes"]:
        console.print(note)
    if report["measured"]:
        for objective, requirement in report["missing_objectives"].items():
            console.print(f"No {objective} objective: it needs {requirement}.")
        _print_trade_offs(front)
    if basket_front:
        basket_count = report["baskets"]["counts"]["baskets"]
        console.print(
            f"\nBought together: {len(basket_front.expected)} trade-offs found on {basket_count:,} baskets. "
            "To see them: paretorec front --kind bought-together",
            soft_wrap=True,
        )


def _print_trade_offs(front: Front) -> None:
    console = create_console()
    console.print(f"\n{len(front.expected)} trade-offs found. Offline estimates, as changes from the most accurate:\n")
    priorities = {"equal weights": dict.fromkeys(front.objectives, 1.0)}
    priorities |= {f"{objective}:1": {objective: 1.0} for objective in front.objectives[1:]}
    print_front_table(front, [(label, front.select_hybrid(priority)) for label, priority in priorities.items()])
    console.print("\nThe most accurate hybrid is served unless a priority is set.")
