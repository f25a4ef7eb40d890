"""The figures of the paper's Table 1, from the store's index alone."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ctprep.errors import CtprepError
from ctprep.stats.census import Census, Members, field_of
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.columns import column_among
from ctprep.support.text import natural_key
from ctprep.support.vocabulary import NEGATIVE, POSITIVE, TEST, TRAIN, VAL, class_order

Row = dict[str, Any]
Group = tuple[str, Members]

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
    census = Census(scans)
    return rows_of(census, None if by is None else column_groups(census, by))


def rows_of(census: Census, groups: list[Group] | None) -> list[Row]:
    """Without `groups`, the paper's."""
    groups = groups or _paper_groups(census)
    return [_summarise(name, census, members) for name, members in groups if len(members)]


def _summarise(name: str, census: Census, members: Members) -> Row:
    lengths, kept = census.slices[members], census.kept[members]
    scans, slices = len(members), int(lengths.sum())
    area_before = int(census.image_pixels[members].sum()) / slices
    area_after = int(census.box_pixels[members].sum()) / slices
    length_before = slices / scans
    length_after = int(kept.sum()) / scans
    return {
        "group": name,
        "scans": scans,
        "slices": slices,
        "area_before": area_before,
        "area_after": area_after,
        "area_removed": math.fsum(census.shares_removed[members].tolist()) / slices,
        "length_before": length_before,
        "length_after": length_after,
        "length_removed": math.fsum((1 - kept / lengths).tolist()) / scans,
        "volume_before": area_before * length_before,
        "volume_after": area_after * length_after,
        "volume_removed": 1 - (area_after * length_after) / (area_before * length_before),
    }


def mask_volumes(scans: Iterable[Scan]) -> list[Row]:
    """One row for each mask of each scan: its size in the source, and the share cut off."""
    scans = scans if isinstance(scans, Store) else list(scans)
    pairs = zip(field_of(scans, "id"), field_of(scans, "mask_figures"), strict=True)
    return [
        {"scan": scan_id, "mask": name, "voxels": voxels, "millilitres": millilitres, "cut": cut}
        for scan_id, masks in pairs
        for name, voxels, millilitres, cut in masks
    ]


def classes_in(labels: Iterable[str | None]) -> list[str]:
    """The labels in use: positive, negative, then any others."""
    return sorted(class_order(labels), key=lambda name: name != POSITIVE)


def class_title(label: str) -> str:
    return label.capitalize() if label in (POSITIVE, NEGATIVE) else label


def split_groups(census: Census) -> list[Group]:
    """Total covers every scan outside the test split."""
    everyone, splits = census.everyone, census.splits
    testing = splits.select(everyone, TEST)
    return [
        *((title, splits.select(everyone, split)) for split, title in SPLIT_TITLES.items()),
        ("Total", np.delete(everyone, testing)),
        ("Testing", testing),
    ]


def _paper_groups(census: Census) -> list[Group]:
    classes = classes_in(census.labels.values)

    def by_class(title: str, members: Members) -> list[Group]:
        return [
            (f"{title} {class_title(label)}", census.labels.select(members, label))
            for label in classes
        ]

    training, validation, total, testing = split_groups(census)
    return [
        training,
        *by_class(*training),
        validation,
        *by_class(*validation),
        *by_class("(T+V)", total[1]),
        total,
        testing,
    ]


def column_groups(census: Census, column: str) -> list[Group]:
    scans = census.scans
    known = ["label", "split", "patient", *sorted({name for s in scans for name in s.columns})]
    if (stored := column_among(column, known)) is None:
        raise CtprepError(
            f"the store has no column {column!r}; it has {', '.join(dict.fromkeys(known))}. "
            "Add columns with `ctprep crop --labels FILE`"
        )
    groups = defaultdict(list)
    for position, scan in enumerate(scans):
        groups[scan.value(stored) or NO_VALUE].append(position)
    order = sorted(groups, key=lambda value: (value == NO_VALUE, natural_key(value)))
    return [*((value, np.array(groups[value])) for value in order), ("All", census.everyone)]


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
