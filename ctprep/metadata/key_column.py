"""Matching a whole table: which column names the scans, and which scans each row means."""

import os
import shlex
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.metadata.matching import Choice, Choices, Matcher, loose, row_key
from ctprep.metadata.rows import ChosenRows
from ctprep.metadata.table import Row, UserTable
from ctprep.sources.images import SUFFIXES
from ctprep.support.columns import KEY_KINDS, column_key, key_kind
from ctprep.support.text import some_of
from ctprep.support.vocabulary import (
    answer_named,
    class_in,
    class_named,
    simplified,
    split_in,
    split_named,
)

ROWS_TRIED = 2000  # in looking for a column to suggest


class Match(NamedTuple):
    column: str
    rows: list[tuple[Row, Choice]]
    unmatched: Sequence[Row]
    by_patient: bool  # whether the column holds patients' ids
    level: tuple[int, ...]  # of the folders that those ids name
    by_slice: bool = False  # whether the column names the slice files of image stacks


class _Found(NamedTuple):
    choices: list[Choices]  # for each row
    by_patient: bool = False
    level: tuple[int, ...] = ()
    by_slice: bool = False

    def matches(self) -> int:
        return sum(map(bool, self.choices))


def stated_column(table: UserTable, names: Collection[str]) -> str | None:
    """The first of the columns that the user named which this table has."""
    spellings = {simplified(column): column for column in table.header}
    found = (name if name in table.header else spellings.get(simplified(name)) for name in names)
    return next(filter(None, found), None)


def match_table(
    table: UserTable, matcher: Matcher, keys: Collection[str] = (), patient: str | None = None
) -> Match:
    """`keys` are the names given as --key, and `patient` the column given as --patient-column."""
    kinds = {c: "patient" if c == patient else key_kind(c) for c in table.header}
    columns = sorted(filter(kinds.get, kinds), key=lambda c: KEY_KINDS.index(kinds[c] or ""))
    if stated := stated_column(table, keys):
        columns = [stated]
    if not columns:
        raise CtprepError(
            f"{table.name} needs a header row that says which column names the scans, such as "
            f"`scan`, `PatientID` or `SeriesInstanceUID`. {key_advice(table, matcher)}"
        )
    tried: dict[str, _Found] = {}

    def found(column: str) -> _Found:
        if column not in tried:
            cells = [row.cells[column] for row in table.rows]
            tried[column] = _find(matcher, cells, kinds[column] or "any")
        return tried[column]

    def settles(column: str) -> bool:
        """An exact kind of key counts even where its other rows name what is no scan."""
        is_full = kinds[column] == "scan" or all(row.cells[column] for row in table.rows)
        return kinds[column] in KEY_KINDS[:3] and is_full and found(column).matches() > 0

    column = next(filter(settles, columns), None) or max(columns, key=lambda c: found(c).matches())
    choices, by_patient, level, by_slice = found(column)
    if kinds[column] == "any":  # an ID may be no more than the row's number
        for other in columns:
            _require_agreement(table, (column, other), choices, found(other).choices)
    choices = _within_table_name(table, column, choices)
    rows = [
        (row, only_choice(table.where(row), column, each, row.cells.items()))
        for row, each in zip(table.rows, choices, strict=True)
        if each
    ]
    unmatched = ChosenRows(table.rows, (n for n, each in enumerate(choices) if not each))
    return Match(column, rows, unmatched, by_patient, level, by_slice)


def _find(matcher: Matcher, cells: list[str], kind: str) -> _Found:
    if kind == "patient":
        by_id = [matcher.find_patient(cell) for cell in cells]
        # Where the column holds the headers' ids, a folder of that name is not that patient.
        others = [t for t in matcher.targets if not any(by_id) or not matcher.patient_id(t)]
        folders, level = matcher.find_patient_folders(cells, others)
        return _Found(list(map(_merged, by_id, folders)), True, level)
    choices = [matcher.find(row_key(cell)) for cell in cells]
    if not any(choices) and all(cell.lower().endswith(SUFFIXES) for cell in filter(None, cells)):
        return _Found(list(map(cache(matcher.find_slice), cells)), by_slice=True)
    if kind == "any" and not all(choices):
        by_id = [matcher.find_patient(cell) for cell in cells]
        if sum(map(bool, by_id)) >= max(1, sum(map(bool, choices))):
            return _find(matcher, cells, "patient")
    if any(not choice.is_folder for each in choices for choice in each):
        # Among scans' names, a bare number is a scan that is absent, and not another's folder.
        for cell, each in zip(cells, choices, strict=True):
            if cell.isdigit():
                each[:] = [choice for choice in each if not choice.is_folder]
    return _Found(choices)


def _within_table_name(table: UserTable, column: str, choices: list[Choices]) -> list[Choices]:
    """Where names repeat across folders, `train_covid.csv` means those of train/covid."""
    name = os.path.splitext(os.path.basename(table.name))[0]
    split, label = split_in(name), class_in(name)
    if split is None or all(len(each) < 2 for each in choices):
        return choices
    wanted = {"split": split.meaning}
    # A table of both classes may have `covid` in its name too. It then repeats names.
    if label and len({row.cells[column] for row in table.rows}) == len(table.rows):
        wanted |= {} if "label" in map(column_key, table.header) else {"label": label.meaning}
    return [[c for c in each if wanted.items() <= c.targets[0].fields.items()] for each in choices]


def _merged(by_id: Choices, folders: Choices) -> Choices:
    if len(by_id) == len(folders) == 1:
        return [Choice(by_id[0].targets + folders[0].targets, by_id[0].later + folders[0].later)]
    return by_id or folders


def _require_agreement(
    table: UserTable, columns: tuple[str, str], ours: list[Choices], theirs: list[Choices]
) -> None:
    for row, *both in zip(table.rows, ours, theirs, strict=True):
        first, second = ({t.id for choice in each for t in choice.targets} for each in both)
        if first and second and first.isdisjoint(second):
            raise CtprepError(
                f"{table.where(row)}: its {columns[0]} means {min(first)}, and its {columns[1]} "
                f"means {min(second)}. Say which column names the scans, as in --key "
                f"{shlex.quote(columns[1])}"
            )


def only_choice(
    where: str,
    column: str,
    choices: Choices,
    cells: Iterable[tuple[str, str]],
) -> Choice:
    """The row's other cells may tell namesakes apart."""
    if len(choices) == 1:
        return choices[0]
    narrowed, cells = choices, list(cells)
    for header, cell in cells:
        role = column_key(header)
        value = split_named(cell) if role == "split" else class_named(cell) or answer_named(cell)
        if role in ("label", "split") and value:
            narrowed = [c for c in narrowed if c.targets[0].fields.get(role) in (value, None)]
    for header, cell in cells:
        if column_key(header) in ("patient", "label", "split", "centre") and header != column:
            in_path = [c for c in narrowed if loose(cell) in loose(c.targets[0].path).split("/")]
            narrowed = in_path or narrowed
    if len(narrowed) != 1:
        raise CtprepError(
            f"{where}: its {column} matches several scans: "
            f"{some_of([choice.targets[0].id for choice in choices])}. Write the scan's whole "
            "path, or add split and label columns"
        )
    return narrowed[0]


def key_advice(table: UserTable, matcher: Matcher) -> str:
    """Names the column that would match the most rows."""
    counts = {
        column: _find(matcher, [row.cells[column] for row in table.rows[:ROWS_TRIED]], "any")
        for column in table.header
        if column_key(column) not in ("label", "split")
    }
    best = max(
        counts, key=lambda c: len({id(x[0].targets[0]) for x in counts[c][0] if x}), default=""
    )
    if best and counts[best].matches():
        return f"Its column {best!r} names scans: pass --key {shlex.quote(best)}"
    return f"The scans are called {some_of([target.id for target in matcher.targets])}"
