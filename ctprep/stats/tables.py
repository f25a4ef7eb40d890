"""Tables 1 and 2 in the paper's layout."""

import json
from collections import defaultdict
from itertools import chain
from pathlib import PurePath
from statistics import median

from ctprep.errors import CtprepError
from ctprep.stats import figures
from ctprep.stats.census import Census, Members
from ctprep.stats.figures import FIGURES, SPLIT_TITLES, Group, Row
from ctprep.store.reader import Store
from ctprep.support.tables import Table, to_csv
from ctprep.support.vocabulary import TEST

SPANS = {"area": "Area (K)", "length": "Length", "volume": "Area × length (M)"}
UNITS = {"area": 1e3, "length": 1, "volume": 1e6}
OURS = "this store"
PUBLISHED_NOTE = (
    "cov19-ct-db: as published for SSFL++ at k=5, t=100, alpha=0.5. Its (T+V) Positive area "
    "cells and total Δ repeat its Training row."
)


def render_stats(
    store: Store,
    style: str,
    *,
    by: str | None = None,
    compare: str | None = None,
    masks: bool = False,
) -> str:
    if masks:
        return _render_masks(store, style)
    if style not in ("json", "csv"):
        return "\n\n".join(table.render(style) for table in tables(store, by, compare))
    return _plain_rows(_compared(figures.rows_of(*_grouped(store, by)), compare), style)


def _plain_rows(rows: list[Row], style: str) -> str:
    if style == "json":
        return json.dumps(rows, indent=1)
    return to_csv([rows[0], *(row.values() for row in rows)]).rstrip("\n")


def _render_masks(store: Store, style: str) -> str:
    rows = figures.mask_volumes(store)
    if not rows:
        raise CtprepError(f"{store.path} has no masks; add them with `ctprep crop --masks`")
    if style in ("json", "csv"):
        return _plain_rows(rows, style)
    lines = [
        [
            *(row["scan"], row["mask"], f"{row['voxels']:,}"),
            "-" if row["millilitres"] is None else f"{row['millilitres']:,.2f}",
            f"{row['cut']:.1%}",
        ]
        for row in rows
    ]
    header = ["Scan", "Mask", "Voxels", "Volume (ml)", "Cut off"]
    return Table("Masks, as they are in the sources", header, lines, text_columns=2).render(style)


def tables(store: Store, by: str | None = None, compare: str | None = None) -> list[Table]:
    note = PUBLISHED_NOTE if compare in figures.PUBLISHED else ""
    census, groups = _grouped(store, by)
    return [
        table_1(store, _compared(figures.rows_of(census, groups), compare), by=by, note=note),
        table_2(census, groups, by=by),
        *([masks] if (masks := mask_table(store)) else []),
    ]


def _grouped(store: Store, by: str | None) -> tuple[Census, list[Group] | None]:
    if not len(store):
        raise CtprepError(f"{store.path} holds no scans; add some with `ctprep crop`")
    census = Census(store)
    return census, None if by is None else figures.column_groups(census, by)


def _compared(rows: list[Row], compare: str | None) -> list[Row]:
    return (
        _interleaved(rows, figures.load_table(compare), PurePath(compare).stem) if compare else rows
    )


def _interleaved(ours: list[Row], theirs: list[Row], name: str) -> list[Row]:
    """Each of their rows after ours of the same group."""
    if {row["group"] for row in ours} <= {row["group"] for row in theirs}:
        order = [row["group"] for row in theirs]
    else:
        order = [row["group"] for row in ours + theirs]
    rows = [
        {"group": row["group"], "dataset": dataset} | row
        for dataset, table in ((OURS, ours), (name, theirs))
        for row in table
    ]
    return sorted(rows, key=lambda row: order.index(row["group"]))


def table_1(store: Store, rows: list[Row], *, by: str | None = None, note: str = "") -> Table:
    compared = "dataset" in rows[0]
    lines = []
    for row in rows:
        name = row["group"]
        split, _, label = name.partition(" ")
        if by is None and label and split in SPLIT_TITLES.values():
            name = f"  {label}"
        cells = []
        for figure in FIGURES:
            what, when = figure.split("_")
            value = row[figure]
            cells.append(f"{value:.4f}" if when == "removed" else f"{value / UNITS[what]:.2f}")
        lines.append([name, *([row["dataset"]] if compared else []), *cells])
    params = store.params
    settings = f"{params.method}, k={params.k}, t={params.t}, alpha={params.alpha:g}"
    settings += "" if params.spatial else ", no spatial step"
    leading = [by or "", *(["Dataset"] if compared else [])]
    return Table(
        f"Table 1: what cropping removed ({settings})",
        [*leading, *["Before", "After", "Δ"] * 3],
        lines,
        spans=[""] * len(leading) + [span for span in SPANS.values() for _ in range(3)],
        text_columns=len(leading),
        note=note,
    )


def table_2(census: Census, groups: list[Group] | None, *, by: str | None = None) -> Table:
    labels = census.labels
    classes: list[str | None] = [*figures.classes_in(labels.values)]
    unlabelled = labels.select(census.everyone, None)
    if classes and len(unlabelled) > (0 if by else len(census.splits.select(unlabelled, TEST))):
        classes.append(None)

    def counts(members: Members) -> list[str]:
        parts = [*(labels.select(members, label) for label in classes), members]
        numbers = [*map(len, parts), *(int(census.slices[part].sum()) for part in parts)]
        return [f"{number:,}" if number else "-" for number in numbers]

    groups = groups or figures.split_groups(census)
    names = [figures.class_title(label) if label else "Unlabelled" for label in classes] + ["Total"]
    return Table(
        "Table 2: scans and slices",
        [by or "", *names, *names],
        [[name, *counts(members)] for name, members in groups if len(members)],
        spans=["", *["Scans"] * len(names), *["Slices"] * len(names)],
    )


def mask_table(store: Store) -> Table | None:
    """Over the scans in which each mask marks something. None where the store has no masks."""
    # Three flat lists a name, since a container for each mask would keep the collector busy.
    by_name: dict[str, tuple[list, list, list]] = defaultdict(lambda: ([], [], []))
    for name, count, volume, cut in chain.from_iterable(store.field("mask_figures")):
        marked, volumes, cuts = by_name[name]
        cuts.append(cut > 0)
        if count:
            marked.append(count)
            if volume is not None:
                volumes.append(volume)
    if not by_name:
        return None
    lines = []
    for name, (marked, volumes, cuts) in sorted(by_name.items()):
        spread = [f"{f(volumes):,.2f}" if volumes else "-" for f in (min, median, max)]
        voxels = f"{median(marked):,.0f}" if marked else "-"
        counts = (len(cuts), len(cuts) - len(marked), sum(cuts))
        lines.append([name, *(f"{count:,}" for count in counts), voxels, *spread])
    return Table(
        "Masks, as they are in the sources",
        ["", "All", "Empty", "Cut", "Median", "Least", "Median", "Most"],
        lines,
        spans=["", *["Scans"] * 3, "Voxels", *["Volume (ml)"] * 3],
    )
