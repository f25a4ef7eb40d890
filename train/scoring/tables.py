"""The scores in metrics.json, as tables for the terminal."""

from typing import Any

from ctprep.support.tables import Table
from ctprep.support.text import some_of
from train.scoring.scores import SCORE_TITLES

SCAN_SCORES = ("scan_f1", "scan_auc", "sensitivity", "specificity")


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _breakdown(title: str, parts: dict[str, dict[str, Any]], note: str = "") -> Table:
    first = next(iter(parts.values()))
    counts = [name for name in ("scans", "positives") if name in first]
    shown = [name for name in SCAN_SCORES if name in first]
    rows = [
        [name, *(f"{part[c]:,}" for c in counts), *(_figure(part[score]) for score in shown)]
        for name, part in parts.items()
    ]
    header = ["", *map(str.capitalize, counts), *(SCORE_TITLES[score] for score in shown)]
    return Table(title, header, rows, note=note)


def describe(summary: dict[str, Any]) -> str:
    """`summary` for the terminal."""
    rows = [
        [title, _figure(summary[name]), " to ".join(map(_figure, summary["intervals"][name] or []))]
        for name, title in SCORE_TITLES.items()
        if name in summary
    ]
    title = f"{summary['data']}: {summary['scans']:,} scans of {summary['patients']:,} patients"
    if summary["chose_checkpoint"]:
        note = "These scans chose the checkpoint, so the scores run high."
    elif summary["copies_checked"]:
        note = "These scans played no part in training or in choosing the checkpoint."
    else:
        note = "Whether these scans are re-encoded copies of training scans could not be checked."
    heading = "Mean of the targets" if "targets" in summary else "Score"
    tables = [Table(title, ["", heading, "95% interval"], rows, note=note)]
    if "targets" in summary:
        lacking = [name for name, part in summary["targets"].items() if part["scan_auc"] is None]
        note = (
            f"Left out of the mean AUC and F1: these scans lack a yes or a no for "
            f"{some_of(lacking)}."
        )
        tables.append(_breakdown("By target", summary["targets"], note if lacking else ""))
    if "per_class" in summary:
        tables.append(_breakdown("Each class against the rest", summary["per_class"]))
    by = {"centre": summary["centres"]} if "centres" in summary else {}
    tables += [
        _breakdown(f"By {name}", parts) for name, parts in (by | summary.get("by", {})).items()
    ]
    return "\n\n".join(table.render("table") for table in tables)
