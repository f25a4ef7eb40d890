"""Binding the rows of a user's tables to the scans of one run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.metadata import labels
from ctprep.metadata.kept_rows import keep_rows
from ctprep.metadata.key_column import Match, key_advice, match_table, stated_column
from ctprep.metadata.mask_column import mask_cell, mask_column
from ctprep.metadata.matching import Choice, Matcher, row_key
from ctprep.metadata.patient_column import header_key_or_id, names_real_patients
from ctprep.metadata.points import group_points
from ctprep.metadata.recipe import (
    EXCLUDE,
    LABELS,
    MANIFEST,
    OWN_COLUMNS,
    POINTS,
    Cells,
    ColumnOptions,
    KeptRow,
    KeptTable,
    MaskSet,
)
from ctprep.metadata.rows import ChosenRows
from ctprep.metadata.table import Row, UserTable
from ctprep.support.columns import key_kind
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import is_yes_no, simplified

MOST_ROWS_NAMED = 10
OTHER_SOURCES = (
    "A table applies only to the SOURCEs named. To apply it to the whole store, name none."
)
REASONS = ("reason", "why", "note", "comment")


class Bound(NamedTuple):
    rows: dict[str, list[KeptRow]]  # by scan id
    table: KeptTable
    notes: list[str]


class Binder(NamedTuple):
    """Binds tables to the scans of one run."""

    matcher: Matcher
    remembered: Matcher  # scans under their former ids, and those that have gone
    options: ColumnOptions
    anonymous: bool
    patient_keys: Mapping[str, list[str]]  # as the recipe's tables hold them
    masks: Collection[MaskSet]
    has_other_sources: bool  # whether the store has sources that this run does not read

    def bind(self, kind: str, tables: Sequence[UserTable]) -> Bound:
        """Several tables of one kind are joined."""
        parts = [self._points(t) if kind == POINTS else self._bind(kind, t) for t in tables]
        rows: dict[str, list[KeptRow]] = defaultdict(list)
        for part in parts:
            for scan_id, own in part.rows.items():
                rows[scan_id] += own
        classes = sorted({label for part in parts for label in part.table.classes})
        kept = KeptTable(
            waiting=[pair for part in parts for pair in part.table.waiting],
            is_whole=all(part.table.is_whole for part in parts),
            label_column=next(filter(None, (part.table.label_column for part in parts)), None),
            classes=classes[: labels.MOST_CLASSES],
            is_yes_no=is_yes_no(classes),
            patient_keys={k: v for part in parts for k, v in part.table.patient_keys.items()},
        )
        notes = [note for part in parts for note in part.notes]
        absent = [target.id for target in self.matcher.targets if target.id not in rows]
        if kind == LABELS and absent and any(table.rows for table in tables):
            names = " or ".join(table.name for table in tables)
            notes.append(f"{counted(len(absent), 'scan')} not in {names}: {some_of(absent)}.")
        return Bound(dict(rows), kept, notes)

    def _points(self, table: UserTable) -> Bound:
        groups = group_points(table, self.options.key, self.options.keep_column)
        match = self._match(POINTS, groups.table)
        rows, kept = keep_rows(
            groups.table, match, lambda row: groups.cells[row.number], self.patient_keys
        )
        return Bound(rows, kept, [*table.notes, *groups.notes(match)])

    def _bind(self, kind: str, table: UserTable) -> Bound:
        match = self._match(kind, table)
        notes = [*table.notes, *_unmatched(table, match)]
        if match.unmatched and self.has_other_sources:
            notes.append(OTHER_SOURCES)
        if kind == EXCLUDE:
            reason = stated_column(table, REASONS) or ""
            rows, kept = keep_rows(
                table,
                match,
                lambda row: {"reason": row.cells.get(reason) or "no reason given"},
                self.patient_keys,
            )
            return Bound(rows, kept, notes)

        mask = mask_column(table, self.masks)
        table = replace(table, header=[column for column in table.header if column != mask])
        options = self.options if kind == LABELS else ColumnOptions()
        options = replace(options, keep_column=self.options.keep_column)
        trusted = OWN_COLUMNS if kind == MANIFEST else ()
        columns = labels.columns_of(table, match, options, trusted, anonymous=self.anonymous)
        header = columns.roles.get("label")
        if table.rows and (kind == LABELS or columns.withheld):
            notes += labels.column_notes(table, match, columns)
        unlabelled = any("label" not in t.fields for _, c in match.rows for t in c.targets)
        if kind == LABELS and not (header or mask or options.label_column) and unlabelled:
            notes.append(labels.label_advice(table, columns))

        clears = ("label", "split") if kind == MANIFEST else ()
        hides = names_real_patients(table, match, columns, self.matcher, anonymous=self.anonymous)

        def cells_of(row: Row) -> Cells:
            cells = {c: value for c, value in columns.cells(row).items() if value or c in clears}
            if hides and "patient" in cells:
                cells["patient"] = header_key_or_id(cells["patient"], self.matcher)
            return cells | mask_cell(table, row, mask)

        if match.by_slice:
            _require_one_label(table, match, lambda row: columns.cells(row).get("label"))
        rows, kept = keep_rows(table, match, cells_of, self.patient_keys, hide_patients=hides)
        classes = labels.classes_in(match, columns)
        kept = replace(kept, label_column=header and simplified(header), classes=classes)
        return Bound(rows, kept, notes)

    def _match(self, kind: str, table: UserTable) -> Match:
        keys = ["scan"] if kind == MANIFEST else self.options.key
        patient = stated_column(table, self.options.patient_column)
        match = match_table(table, self.matcher, keys, patient)
        if self.remembered.targets and not match.by_patient:
            # A row stays with the scan that it once matched, wherever that has gone since.
            taken = {target.id for _, choice in match.rows for target in choice.targets}
            rows, unmatched = list(match.rows), []
            for position, row in enumerate(match.unmatched):
                choices = self.remembered.find(row_key(row.cells[match.column]))
                targets = [t for c in choices for t in c.targets if t.id not in taken]
                if len(choices) == 1 and targets:
                    rows.append((row, Choice(targets, choices[0].later)))
                else:
                    unmatched.append(position)
            match = match._replace(rows=rows, unmatched=ChosenRows(match.unmatched, unmatched))
        if kind == EXCLUDE and match.by_slice and match.rows:
            row, choice = match.rows[0]
            raise CtprepError(
                f"{table.where(row)} names one slice, but --exclude leaves out whole scans. Name "
                f"the scan ({choice.targets[0].id}), or move that file out of its folder"
            )
        if kind == MANIFEST and match.unmatched:
            row = match.unmatched[0]
            raise CtprepError(
                f"{table.where(row)}: there is no scan {row.cells[match.column]!r} in its source; "
                "correct or delete the row"
            )
        if table.rows and not match.rows:
            raise CtprepError(
                f"no {match.column} of {table.name} matches a scan, starting with "
                f"{_named(table, match, match.unmatched[0])}. {key_advice(table, self.matcher)}"
                + (f". {OTHER_SOURCES}" if self.has_other_sources else "")
            )
        return match


def _require_one_label(
    table: UserTable, match: Match, label_of: Callable[[Row], str | None]
) -> None:
    seen: dict[str, str] = {}
    for row, choice in match.rows:
        scan_id, label = choice.targets[0].id, label_of(row)
        if label and seen.setdefault(scan_id, label) != label:
            raise CtprepError(
                f"{table.where(row)} labels a picture in {scan_id} {label!r}, and an earlier row "
                f"labels another {seen[scan_id]!r}. If each picture is a scan, pass "
                "--single-images; otherwise give all the slices of a scan one label"
            )


def _named(table: UserTable, match: Match, row: Row) -> str:
    """Patients' ids and UIDs are not repeated, as logs get passed around."""
    is_name = not match.by_patient and key_kind(match.column) in ("scan", "any", None)
    return table.where(row) + (f" ({row.cells[match.column]!r})" if is_name else "")


def _unmatched(table: UserTable, match: Match) -> list[str]:
    shown, more = match.unmatched[:MOST_ROWS_NAMED], len(match.unmatched) - MOST_ROWS_NAMED
    notes = [f"{_named(table, match, row)} matches no scan." for row in shown]
    return notes + [f"{more:,} more rows of {table.name} match no scan."] * (more > 0)
