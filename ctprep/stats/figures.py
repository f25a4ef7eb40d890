"""The figures of the paper's Table 1, from the store's index alone."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ctprep.errors import CtprepError
from ctprep.store.scan import Scan
from ctprep.support.columns import column_among
from ctprep.support.text import natural_key
from ctprep.support.vocabulary import NEGATIVE, POSITIVE, TEST, TRAIN, VAL, class_order

Row = dict[str, Any]
Group = tuple[str, list[Scan]]

SPLIT_TITLES = {TRAIN: "Training", VAL: "Validation"}
FIGURES = tuple(
    f"{what}_{when}"
    for what in ("area", "length", "volume")
    for when in ("before", "after", "removed")
)
PUBLISHED = ("cov19-ct-db",)
NO_VALUE = "(none)"


def table1(scans: Iterable[Scan], *, by: str | None = None) -> list[Row]:
    """One row a group: the paper's groups, or one for each value of the column `by`."""
    scans = list(scans)
    groups = _paper_groups(scans) if by is None else column_groups(scans, by)
    return [summarise(name, members) for name, members in groups if members]


def summarise(name: str, scans: Sequence[Scan]) -> Row:
    entries = [scan.entry for scan in scans]
    slices = sum(entry.slices for entry in entries)
    area_before = sum(entry.image_pixels for entry in entries) / slices
    area_after = sum(entry.box_pixels for entry in entries) / slices
    length_before = slices / len(entries)
    length_after = sum(entry.kept for entry in entries) / len(entries)
    return {
        "group": name,
        "scans": len(entries),
        "slices": slices,
        "area_before": area_before,
        "area_after": area_after,
        "area_removed": math.fsum(entry.shares_removed for entry in entries) / slices,
        "length_before": length_before,
        "length_after": length_after,
        "length_removed": math.fsum(1 - e.kept / e.slices for e in entries) / len(entries),
        "volume_before": area_before * length_before,
        "volume_after": area_after * length_after,
        "volume_removed": 1 - (area_after * length_after) / (area_before * length_before),
    }


def mask_volumes(scans: Iterable[Scan]) -> list[Row]:
    """One row for each mask of each scan: its size in the source, and the share cut off."""
    return [
        {"scan": scan.id, "mask": name}
        | {key: scan.entry.masks[name][key] for key in ("voxels", "millilitres", "cut")}
        for scan in scans
        for name in scan.masks
    ]


def classes_in(scans: Iterable[Scan]) -> list[str]:
    """The labels in use: positive, negative, then any others."""
    return sorted(class_order(scan.label for scan in scans), key=lambda name: name != POSITIVE)


def class_title(label: str) -> str:
    return label.capitalize() if label in (POSITIVE, NEGATIVE) else label


def split_groups(scans: list[Scan]) -> list[Group]:
    """Total covers every scan outside the test split."""
    return [
        *((title, [s for s in scans if s.split == split]) for split, title in SPLIT_TITLES.items()),
        ("Total", [scan for scan in scans if scan.split != TEST]),
        ("Testing", [scan for scan in scans if scan.split == TEST]),
    ]


def _paper_groups(scans: list[Scan]) -> list[Group]:
    classes = classes_in(scans)

    def by_class(title: str, members: list[Scan]) -> list[Group]:
        return [
            (f"{title} {class_title(label)}", [scan for scan in members if scan.label == label])
            for label in classes
        ]

    training, validation, total, testing = split_groups(scans)
    return [
        training,
        *by_class(*training),
        validation,
        *by_class(*validation),
        *by_class("(T+V)", total[1]),
        total,
        testing,
    ]


def column_groups(scans: list[Scan], column: str) -> list[Group]:
    known = ["label", "split", "patient", *sorted({name for s in scans for name in s.columns})]
    if (stored := column_among(column, known)) is None:
        raise CtprepError(
            f"the store has no column {column!r}; it has {', '.join(dict.fromkeys(known))}. "
            "Add columns with `ctprep crop --labels FILE`"
        )
    groups = defaultdict(list)
    for scan in scans:
        groups[scan.value(stored) or NO_VALUE].append(scan)
    order = sorted(groups, key=lambda value: (value == NO_VALUE, natural_key(value)))
    return [*((value, groups[value]) for value in order), ("All", scans)]


def load_table(name: str) -> list[Row]:
    """A published table by name, or a file saved from `stats --format json`."""
    path = files("ctprep.manifests") / f"{name}.json" if name in PUBLISHED else Path(name)
    expected = f"--compare takes {', '.join(PUBLISHED)} or a file from `stats --format json`"
    try:
        rows = json.loads(path.read_bytes())
        return [
            {"group": str(row["group"]), "scans": int(row["scans"]), "slices": int(row["slices"])}
            | {figure: float(row[figure]) for figure in FIGURES}
            for row in rows
        ]
    except OSError as error:
        raise CtprepError(f"{name}: {error.strerror}; {expected}") from None
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise CtprepError(f"{name} is not such a table ({error!r}); {expected}") from None
