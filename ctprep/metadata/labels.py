"""What is kept of a table's rows: label, split, patient, and the columns that identify nobody."""

import shlex
from collections import defaultdict
from collections.abc import Collection
from itertools import starmap
from typing import NamedTuple

from ctprep.identity import is_placeholder
from ctprep.metadata.anonymity import holds_paths, names_scan
from ctprep.metadata.key_column import Match, stated_column
from ctprep.metadata.privacy import identifies
from ctprep.metadata.recipe import Cells, ColumnOptions
from ctprep.metadata.table import Row, UserTable
from ctprep.support.columns import ROLES, column_key
from ctprep.support.vocabulary import (
    is_blank,
    is_yes_no,
    labels_named,
    simplified,
    split_named,
)

NOT_A_SCAN = {"", "total", "totals", "grandtotal", "sum", "count", "mean", "average", "all"}
MOST_CLASSES = 50
ROWS_JUDGED = 20_000


class Columns(NamedTuple):
    """The part that each column of one table plays."""

    roles: dict[str, str]  # role to header
    others: dict[str, str]  # header to the name that it is stored under
    labels: Cells  # each cell of the label column, to its label
    withheld: list[str]  # because they could identify people
    varying: list[str]  # because the rows of one scan disagree on them

    def cells(self, row: Row) -> Cells:
        """Blank cells are there too. The patient is still as the table spells it."""
        cells = {role: row.cells[header] for role, header in self.roles.items()}
        if "label" in cells:
            cells["label"] = self.labels[cells["label"]]
        if split := cells.get("split"):
            cells["split"] = split_named(split) or ("" if is_blank(split) else split.lower())
        # A table may well count its patients from 0, or call one X.
        patient = cells.get("patient", "")
        is_word = len(patient) > 3 and simplified(patient).isalpha()
        if patient and (is_blank(patient) or (is_word and is_placeholder(patient))):
            cells["patient"] = ""
        return cells | {name: row.cells[header] for header, name in self.others.items()}


def columns_of(
    table: UserTable,
    match: Match,
    options: ColumnOptions,
    trusted: Collection[str],
    *,
    anonymous: bool,
) -> Columns:
    """`trusted` columns are kept without being judged."""
    roles = _roles(table, match, options)
    asked = {stated_column(table, [name]) for name in (*options.keep_column, *trusted)}
    # A stated label column is kept under its own name too, for `stats --by`.
    used = {match.column, *roles.values()} - {stated_column(table, options.label_column)} - asked
    candidates = [c for c in table.header if c not in used and roles.get(simplified(c)) != c]
    rows = [*(row for row, _ in match.rows), *match.unmatched[:ROWS_JUDGED]]
    person = roles.get("patient", match.column)

    def is_withheld(header: str) -> bool:
        if header in asked:
            return False
        cells = [cell for _, cell in {(row.cells[person], row.cells[header]) for row in rows}]
        own = ((t.id, row.cells[header]) for row, choice in match.rows for t in choice.targets)
        return identifies(header, cells) or (
            anonymous and (holds_paths(header, cells) or any(starmap(names_scan, own)))
        )

    withheld = list(filter(is_withheld, candidates))
    judged = [header for header in candidates if header not in withheld]
    varying = _varying(match, [*judged, *filter(None, [roles.get("centre")])])
    # A column called `label` that is not the label must not be taken for it.
    others = {c: f"{c} (table)" if simplified(c) in ROLES else c for c in judged}
    labels = (
        labels_named({row.cells[roles["label"]] for row in table.rows}) if "label" in roles else {}
    )
    return Columns(
        {
            role: header
            for role, header in roles.items()
            if role != "centre" or header not in varying
        },
        {header: name for header, name in others.items() if header not in varying},
        labels,
        withheld,
        varying,
    )


def _roles(table: UserTable, match: Match, options: ColumnOptions) -> dict[str, str]:
    """The column that plays each role: the stated one, or the one with the plainest name."""
    stated = {"label": options.label_column, "patient": options.patient_column}
    taken = {role: stated_column(table, names) for role, names in stated.items()}
    roles = {}
    for role, names in ROLES.items():
        rank = {name: place for place, name in enumerate(names)}
        found = [c for c in table.header if column_key(c) == role and c not in taken.values()]
        found.sort(key=lambda column: rank.get(simplified(column), len(rank)))
        if role == "label" and stated[role]:
            found = []  # another table's `label` may be another outcome
        if column := taken.get(role) or next(iter(found), None):
            roles[role] = column
    if match.by_patient:
        roles.setdefault("patient", match.column)
    in_classes = any(t.fields.get("label") for _, choice in match.rows for t in choice.targets)
    # The challenge's Name;Category files grade the severity of positive scans from 1 to 4.
    may_grade = (
        in_classes and not taken["label"] and simplified(roles.get("label", "")) == "category"
    )
    if may_grade and {row.cells[roles["label"]] for row in table.rows} & {"2", "3", "4"}:
        del roles["label"]
    return roles


def classes_in(match: Match, columns: Columns) -> list[str]:
    """Rows for scans yet to come count too, but a row of totals or of units holds no class."""
    if not (header := columns.roles.get("label")):
        return []
    cells = {row.cells[header] for row, _ in match.rows}
    for row in match.unmatched:
        if row.cells[header] not in cells and simplified(row.cells[match.column]) not in NOT_A_SCAN:
            cells.add(row.cells[header])
    return sorted({columns.labels[cell] for cell in cells} - {""})


def _varying(match: Match, headers: list[str]) -> list[str]:
    rows_of = defaultdict(list)
    for row, choice in match.rows:
        for target in choice.targets:
            rows_of[target.id].append(row)
    several = [rows for rows in rows_of.values() if len(rows) > 1]
    return [
        header
        for header in headers
        if any(len({row.cells[header] for row in rows} - {""}) > 1 for rows in several)
    ]


def column_notes(table: UserTable, match: Match, columns: Columns) -> list[str]:
    stored = [
        role if simplified(header) == role else f"{role} (from {header})"
        for role, header in columns.roles.items()
    ]
    stored += columns.others.values()
    notes = [f"Stored from {table.name}, by its {match.column}: {', '.join(stored) or 'nothing'}."]
    if columns.withheld:
        notes.append(
            f"Not stored, as they could identify people: {', '.join(columns.withheld)}. To keep "
            f"one, pass --keep-column {shlex.quote(columns.withheld[0])}."
        )
    if columns.varying:
        notes.append(
            f"Not stored, as the rows of one scan disagree on them: {', '.join(columns.varying)}."
        )
    return notes


def label_advice(table: UserTable, columns: Columns) -> str:
    """For a table with no label column."""
    values = {c: {row.cells[c] for row in table.rows[:ROWS_JUDGED]} - {""} for c in columns.others}
    likely = [header for header, cells in values.items() if 1 < len(cells) <= MOST_CLASSES]
    likely.sort(key=lambda header: not is_yes_no(values[header]))
    if not values:
        return f"{table.name} has no label column. To join it with one that has, repeat --labels."
    example = shlex.quote([*likely, *values][0])
    return (
        f"{table.name} has no label column. Name the one to learn, as in --label-column {example}."
    )
