"""Formats an experiment's result as the papers' tables, for a terminal."""

from typing import Any

from rich import box
from rich.console import Group, JustifyMethod, RenderableType
from rich.table import Column, Table

from paretorec_offline.evaluation.plots import METRIC_LABELS
from paretorec_offline.evaluation.ribeiro.protocol import METRIC_NAMES

SIGNIFICANCE_LEVEL = 0.05


def format_hybrids_report(result: dict[str, Any]) -> Group:
    """Return the metrics table, its legend and the weight tables for a `result` of `evaluate_hybrids`."""
    baselines = dict(zip("*^", result["rivals"].values(), strict=True))
    table = create_table("", *METRIC_NAMES, justify="left")
    for name, row in result["rows"].items():
        p_values = result["p_values"].get(name, {})
        cells = (
            f"{row[metric]:.4f}"
            + "".join(
                marker
                for marker, baseline in baselines.items()
                if p_values and p_values[baseline][metric] < SIGNIFICANCE_LEVEL
            )
            for metric in METRIC_NAMES
        )
        table.add_row(name, *cells, end_section=name in ("EW", "PER-SVM"))
    legend = [
        "P@N is R@N / N. Rows ending in + use paretorec's additional constituents and signals.",
        "PEH-keepN is the best balanced hybrid that keeps N% of the highest validation accuracy.",
        f"* differs from {baselines['*']}, the most accurate of the paper's constituents on validation, and ^ from "
        f"{baselines['^']}, the most novel (paired t-test, 95%).",
        *(
            f"The dimensions of {name}, for seed {result['seeds'][0]}: {', '.join(dimensions)}."
            for name, dimensions in result["dimensions"].items()
        ),
        *(f"Omitted {name}, which {reason}." for name, reason in result["left_out"].items()),
    ]
    heading = f"{sum(result['cases']):,} test cases; {_format_seeds(result['seeds'])}."
    sections: list[RenderableType] = [heading, "", table, "", *legend]
    paper_hybrids = {name: weights for name, weights in result["weights"].items() if "keep" not in name}
    for is_extended in (False, True):
        if hybrids := {name: weights for name, weights in paper_hybrids.items() if name.endswith("+") == is_extended}:
            sections += ["", _format_weights_table(hybrids, result["seeds"][0])]
    return Group(*sections)


def format_gradient_report(result: dict[str, Any]) -> Group:
    """Return one table for each combination of objectives in a `result` of `evaluate_gradient`."""
    sections: list[RenderableType] = [
        f"{result['users']:,} users, {result['items']:,} items, {result['likes']:,} likes; {result['epochs']} epochs; "
        f"{_format_seeds(result['seeds'])}.\n"
        "Checkpoints and learning rates were selected on validation users. Metrics are on test users."
    ]
    sections += [f"Omitted {name}, which needs {requirement}." for name, requirement in result["left_out"].items()]
    for title, comparison in result["combinations"].items():
        summaries = comparison["methods"].values()
        table = create_table(title, *comparison["methods"])
        table.add_row("Learning rate", *(f"{summary['learning_rate']:g}" for summary in summaries))
        table.add_row("Hypervolume", *(f"{summary['hypervolume']:.4f}" for summary in summaries))
        table.add_row("Spacing", *(f"{summary['spacing']:.4f}" for summary in summaries))
        for index, name in enumerate(comparison["objectives"]):
            table.add_row(f"Best {METRIC_LABELS[name]}", *(f"{summary['best'][index]:.4f}" for summary in summaries))
        for method in comparison["methods"]:
            coverages = (summary["coverage"].get(method) for summary in summaries)
            table.add_row(f"Coverage of {method}", *("" if value is None else f"{value:.2f}" for value in coverages))
        sections += ["", table]
    return Group(*sections)


def _format_weights_table(hybrids: dict[str, dict[str, float]], seed: int) -> Table:
    table = create_table(f"Weights, seed {seed}", *hybrids)
    for column in next(iter(hybrids.values())):
        table.add_row(column, *(f"{weights[column]:z.2f}" if column in weights else "" for weights in hybrids.values()))
    return table


def create_table(index_header: str, *headers: str, justify: JustifyMethod = "right") -> Table:
    columns = Column(index_header, no_wrap=True), *(Column(header, justify=justify, no_wrap=True) for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)


def _format_seeds(seeds: list[int]) -> str:
    return f"mean of seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"
