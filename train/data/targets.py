"""The columns that a run learns, and each scan's class in them."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from ctprep import CtprepError, Store
from ctprep.support.columns import ROLES
from ctprep.support.text import some_of
from ctprep.support.vocabulary import (
    NEGATIVE,
    POSITIVE,
    answer_named,
)
from train.data.columns import classes_in, column_named, stored_columns
from train.models.settings import LABEL

EVERY_YES_NO_COLUMN = "*"

# By scan id: its class for each target, or None for a blank. Scans with only blanks are absent.
Labels = dict[str, tuple[str | None, ...]]


def yes_no_columns(store: Store) -> list[str]:
    """Without `label` where it only repeats another column."""
    columns = [c for c in stored_columns(store) if c == LABEL or c not in ROLES]
    if any(scan.entry.label_column in set(columns) - {LABEL} for scan in store):
        columns = [column for column in columns if column != LABEL]
    found = {column: set(classes_in(store, column)) - {None} for column in columns}
    return [column for column, names in found.items() if names and names <= {NEGATIVE, POSITIVE}]


def mixed_columns(store: Store) -> list[str]:
    """Those that '*' leaves out. One may be yes/no but for a few cells, such as -1."""
    return [
        column
        for column in stored_columns(store)
        if column not in ROLES and set(classes_in(store, column)) - {None, NEGATIVE, POSITIVE}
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


def read_labels(store: Store, targets: Sequence[str], learned: Sequence[str] = ()) -> Labels:
    """With the classes that a run `learned`, cells are read as they were for its training."""
    yes_no = set(learned) == {NEGATIVE, POSITIVE} if learned else None
    columns = [classes_in(store, target, yes_no) for target in targets]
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
