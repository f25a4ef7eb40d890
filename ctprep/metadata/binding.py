"""Binding the rows of tables to scans, and keeping the rest for scans that arrive later."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import id_keys, is_key, normalised, slow_digest, uid_digest
from ctprep.metadata import labels
from ctprep.metadata.key_column import Match, key_advice, match_table, only_choice, stated_column
from ctprep.metadata.matching import Choice, Matcher, Target, row_key
from ctprep.metadata.privacy import has_long_numbers
from ctprep.metadata.recipe import (
    EXCLUDE,
    LABELS,
    MANIFEST,
    OWN_COLUMNS,
    Cells,
    ColumnOptions,
    KeptRow,
    KeptTable,
    RowKey,
)
from ctprep.metadata.table import Row, UserTable
from ctprep.support.columns import is_hospital_number, key_kind
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import simplified

MOST_ROWS_NAMED = 10
# Past these, rows that match no scan are not kept. A patient's id takes 40 ms to digest.
MOST_WAITING_ROWS, MOST_WAITING_PATIENTS = 100_000, 500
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

    def bind(self, kind: str, tables: Sequence[UserTable]) -> Bound:
        """Several tables of one kind are joined."""
        parts = [self._bind(kind, table) for table in tables]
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
            is_yes_no=labels.is_yes_no(classes),
            patient_keys={k: v for part in parts for k, v in part.table.patient_keys.items()},
        )
        notes = [note for part in parts for note in part.notes]
        absent = [target.id for target in self.matcher.targets if target.id not in rows]
        if kind == LABELS and absent and any(table.rows for table in tables):
            names = " or ".join(table.name for table in tables)
            notes.append(f"{counted(len(absent), 'scan')} not in {names}: {some_of(absent)}.")
        return Bound(dict(rows), kept, notes)

    def _bind(self, kind: str, table: UserTable) -> Bound:
        match = self._match(kind, table)
        notes, kept, hides = [*table.notes, *_unmatched(table, match)], KeptTable(), False
        read: Callable[[Row], Cells]
        if kind == EXCLUDE:
            reason = stated_column(table, REASONS)
            read = lambda row: {"reason": row.cells.get(reason or "") or "no reason given"}  # noqa: E731
        else:
            options = self.options if kind == LABELS else ColumnOptions()
            options = replace(options, keep_column=self.options.keep_column)
            columns = labels.columns_of(table, match, options, OWN_COLUMNS * (kind == MANIFEST))
            read, hides = columns.cells, self._hides_patients(table, match, columns)
            header = columns.roles.get("label")
            classes = sorted(set(columns.labels.values()) - {""})
            kept = KeptTable(label_column=header and simplified(header), classes=classes)
            if table.rows and (kind == LABELS or columns.withheld):
                notes += labels.column_notes(table, match, columns)
            unlabelled = any("label" not in t.fields for _, c in match.rows for t in c.targets)
            if kind == LABELS and not header and unlabelled and not options.label_column:
                notes.append(labels.label_advice(table, columns))
        return self._keep(kind, table, match, read, hides, Bound({}, kept, notes))

    def _match(self, kind: str, table: UserTable) -> Match:
        keys = ["scan"] if kind == MANIFEST else self.options.key
        patient = stated_column(table, self.options.patient_column)
        match = match_table(table, self.matcher, keys, patient)
        if self.remembered.targets and not match.by_patient:
            # A row stays with the scan that it once matched, wherever that has gone since.
            taken = {target.id for _, choice in match.rows for target in choice.targets}
            rows, unmatched = list(match.rows), []
            for row in match.unmatched:
                choices = self.remembered.find(row_key(row.cells[match.column]))
                targets = [t for c in choices for t in c.targets if t.id not in taken]
                if len(choices) == 1 and targets:
                    rows.append((row, Choice(targets, choices[0].later)))
                else:
                    unmatched.append(row)
            match = match._replace(rows=rows, unmatched=unmatched)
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
            )
        return match

    def _hides_patients(self, table: UserTable, match: Match, columns: labels.Columns) -> bool:
        """Whether the patient column may hold true hospital numbers or names."""
        header = columns.roles.get("patient")
        cells = {row.cells[header] for row in table.rows} if header else set()
        if not header or all(map(is_key, cells - {""})):
            return False
        if self.anonymous or is_hospital_number(header) or "name" in simplified(header):
            return True
        is_dicom = any(t.patient for _, choice in match.rows for t in choice.targets)
        if simplified(header) not in ("patient", "subject") and (
            is_dicom or has_long_numbers(cells)
        ):
            return True
        header_ids = set(map(normalised, self.matcher.patient_ids().values()))
        return not header_ids.isdisjoint(map(normalised, cells - {""}))

    def _keep(
        self,
        kind: str,
        table: UserTable,
        match: Match,
        read: Callable[[Row], Cells],
        hides: bool,
        start: Bound,
    ) -> Bound:
        name = os.path.basename(table.name)

        def kept_row(row: Row) -> KeptRow:
            clears = ("label", "split") if kind == MANIFEST else ()
            cells = {c: value for c, value in read(row).items() if value or c in clears}
            if hides and "patient" in cells and not is_key(cells["patient"]):
                cells["patient"] = self._header_key(cells["patient"]) or normalised(
                    cells["patient"]
                )
            return KeptRow(name, row.number, cells)

        def first_key(row: Row) -> RowKey:
            cell = row.cells[match.column]
            by_patient = RowKey(patient=cell, level=match.level)
            return by_patient if match.by_patient else row_key(cell)

        def hidden_ids(pairs: list[tuple[list[RowKey], KeptRow]]) -> set[str]:
            ids = {
                normalised(k.patient) for keys, _ in pairs for k in keys if not is_key(k.patient)
            }
            ids |= {row.cells.get("patient", "") for _, row in pairs if hides}
            return {patient for patient in ids if patient and not is_key(patient)}

        matched = [(choice.later, kept_row(row)) for row, choice in match.rows]
        is_whole = len(match.unmatched) <= MOST_WAITING_ROWS
        spare = [([first_key(row)], kept_row(row)) for row in match.unmatched * is_whole]
        ids = hidden_ids(matched)
        if len(hidden_ids(spare) - ids) > MOST_WAITING_PATIENTS:
            spare, is_whole = [], False
        keys, memo = self._id_keys(sorted(ids | hidden_ids(spare)))

        rows: dict[str, dict[tuple, KeptRow]] = defaultdict(dict)
        waiting: dict[tuple, tuple[RowKey, KeptRow]] = {}
        targets = [choice.targets for _, choice in match.rows] + [[]] * len(spare)
        for (later, row), own in zip([*matched, *spare], targets, strict=True):
            if hides and row.cells.get("patient") in keys:
                row = row._replace(cells=row.cells | {"patient": keys[row.cells["patient"]]})
            content = tuple(row.cells.items())  # a table may have a row for each slice
            for target in own:
                rows[target.id].setdefault(content, row)
            for key in later:
                key = key._replace(patient=keys.get(normalised(key.patient), key.patient))
                waiting.setdefault((key, content), (key.digested(uid_digest), row))
        kept = replace(
            start.table, waiting=[*waiting.values()], is_whole=is_whole, patient_keys=memo
        )
        return Bound({scan_id: [*own.values()] for scan_id, own in rows.items()}, kept, start.notes)

    def _header_key(self, patient_id: str) -> str | None:
        """Where headers hold this id, their key stands for it: that is the harder to reverse."""
        targets = self.matcher.by_patient_id.get(normalised(patient_id), ())
        ids = self.matcher.patient_ids()
        same = (
            t.patient
            for t in targets
            if normalised(ids.get(t.patient, "")) == normalised(patient_id)
        )
        return min(same, default=None)

    def _id_keys(self, ids: list[str]) -> tuple[dict[str, str], dict[str, list[str]]]:
        if not ids:
            return {}, {}
        all_ids = slow_digest(*ids)
        keys = self.patient_keys.get(all_ids) or list(id_keys(ids).values())
        return dict(zip(ids, keys, strict=True)), {all_ids: keys}


def bind_arrivals(
    table: KeptTable, matcher: Matcher, arrivals: Sequence[Target]
) -> tuple[dict[str, list[KeptRow]], KeptTable]:
    """The waiting rows of scans that have just arrived, and the table without those used up."""
    ids = {target.id for target in arrivals}
    rows: dict[str, list[KeptRow]] = defaultdict(list)
    waiting = []
    found = matcher.find_later([key for key, _ in table.waiting], arrivals)
    for (key, row), choices in zip(table.waiting, found, strict=True):
        if not any(target.id in ids for choice in choices for target in choice.targets):
            waiting.append((key, row))
            continue
        choice = only_choice(str(row), "key", choices, row.cells.items())
        if key.patient and row.cells.get("patient") == key.patient:
            row = row._replace(cells=row.cells | {"patient": choice.later[0].patient})
        for target in choice.targets:
            if target.id in ids:
                rows[target.id].append(row)
        is_unchanged = key.folder or any(later.uid for later in choice.later)
        later = [key] if is_unchanged else [each.digested(matcher.digest) for each in choice.later]
        waiting += [(each._replace(level=key.level), row) for each in later]
    # The saved digests may include one that a header's key has just replaced.
    return dict(rows), replace(
        table, waiting=waiting, patient_keys={} if rows else table.patient_keys
    )


def _named(table: UserTable, match: Match, row: Row) -> str:
    """Patients' ids and UIDs are not repeated, as logs get passed around."""
    is_name = not match.by_patient and key_kind(match.column) in ("scan", "any", None)
    return table.where(row) + (f" ({row.cells[match.column]!r})" if is_name else "")


def _unmatched(table: UserTable, match: Match) -> list[str]:
    shown, more = match.unmatched[:MOST_ROWS_NAMED], len(match.unmatched) - MOST_ROWS_NAMED
    notes = [f"{_named(table, match, row)} matches no scan." for row in shown]
    return notes + [f"{more:,} more rows of {table.name} match no scan."] * (more > 0)
