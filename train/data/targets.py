"""The columns that a run learns, and each scan's class in them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from ctprep import CtprepError, Scan, Store
from ctprep.support.columns import ROLES, column_key
from ctprep.support.text import natural_key, some_of
from ctprep.support.vocabulary import (
    NEGATIVE,
    POSITIVE,
    answer_named,
    is_yes_no,
    labels_named,
    simplified,
)
from train.models.settings import LABEL

EVERY_YES_NO_COLUMN = "*"

# By scan id: its class for each target, or None for a blank. Scans with only blanks are absent.
Labels = dict[str, tuple[str | None, ...]]


def stored_columns(store: Store) -> list[str]:
    names = {name for scan in store for name in scan.columns}
    return sorted(names | {LABEL} if any(scan.label for scan in store) else names, key=natural_key)


def column_named(store: Store, name: str, option: str) -> str:
    """The store's own spelling of a column."""
    columns = stored_columns(store)
    for wanted in (simplified(name), column_key(name)):
        for column in [*columns, LABEL, "split", "patient"]:
            if simplified(column) == wanted:
                return column
    raise CtprepError(
        f"{store.path} has no column {name!r} for {option}. It has {some_of(columns, 30) or 'none'}"
        ". Add a table with `ctprep crop --labels FILE`, and --keep-column if it was withheld"
    )


def yes_no_columns(store: Store) -> list[str]:
    """Without `label` where it only repeats another column."""
    columns = [c for c in stored_columns(store) if c == LABEL or c not in ROLES]
    if any(scan.entry.label_column in set(columns) - {LABEL} for scan in store):
        columns = [column for column in columns if column != LABEL]
    found = {column: set(_classes_in(store, column)) - {None} for column in columns}
    return [column for column, names in found.items() if names and names <= {NEGATIVE, POSITIVE}]


def mixed_columns(store: Store) -> list[str]:
    """Those that would be yes/no columns but for a few other values, such as -1 for uncertain."""
    found = {column: set(_classes_in(store, column)) - {None} for column in stored_columns(store)}
    return [
        column
        for column, names in found.items()
        if 2 < len(names) <= 4 and sum(is_yes_no([name or ""]) for name in names) == 2
    ]


def find_targets(store: Store, asked: Sequence[str]) -> tuple[str, ...]:
    """The columns that --target names."""
    targets = []
    for name in asked:
        if name != EVERY_YES_NO_COLUMN:
            targets.append(column_named(store, name, "--target"))
        elif found := yes_no_columns(store):
            targets += found
        else:
            raise CtprepError(
                f"--target '*' finds no column of only yes and no, or 1 and 0, in {store.path}. "
                f"Its columns are: {some_of(stored_columns(store), 30) or 'none'}"
            )
    return tuple(dict.fromkeys(targets))


def target_advice(store: Store) -> str:
    """For a store whose scans have no label."""
    columns = yes_no_columns(store) or [c for c in stored_columns(store) if c not in ROLES]
    if not columns:
        return "Put scans in class folders (covid, non-covid), or give `ctprep crop --labels FILE`"
    return (
        f"Name the column to learn, as in --target {shlex.quote(columns[0])}, or pass --target '*' "
        "for every yes/no column"
    )


def read_labels(store: Store, targets: Sequence[str]) -> Labels:
    columns = [_classes_in(store, target) for target in targets]
    for target, column in zip(targets, columns, strict=True):
        others = sorted({name for name in column if name} - {NEGATIVE, POSITIVE})
        if len(targets) > 1 and others:
            raise CtprepError(
                f"several targets must all be yes/no columns, and {target!r} holds "
                f"{some_of([repr(name) for name in others if not answer_named(name)])}. Train it "
                "alone, or leave its uncertain cells blank"
            )
    rows = zip(*columns, strict=True)
    return {scan.id: row for scan, row in zip(store, rows, strict=True) if any(row)}


def as_text(row: Sequence[str | None]) -> str:
    """One scan's classes, as a run records them."""
    return ",".join(name or "" for name in row)


def _classes_in(scans: Iterable[Scan], column: str) -> list[str | None]:
    """Cells are read as `crop` reads a label column."""
    if column == LABEL:
        return [scan.label for scan in scans]
    cells = [scan.columns.get(column) or scan.value(column) or "" for scan in scans]
    names = labels_named(set(cells))
    if is_yes_no(filter(None, names.values())):
        names = {cell: answer_named(name) or name for cell, name in names.items()}
    return [names[cell] or None for cell in cells]


def refuse_lists(names: Sequence[str], target: str) -> None:
    """A comma may be part of one name, so it makes a list only of parts that also occur apart."""
    parts = {name: {part.strip() for part in re.split("[|;,+]", name)} - {""} for name in names}
    uses = Counter(part for own in parts.values() for part in own)
    for name, own in parts.items():
        if len(own) > 1 and (re.search("[|;]", name) or all(uses[part] > 1 for part in own)):
            raise CtprepError(
                f"the column {target!r} lists several findings in one cell, as in {name!r}. Give "
                "each finding a column of 1 and 0, pass that table to `ctprep crop --labels`, and "
                "train with --target '*'"
            )
