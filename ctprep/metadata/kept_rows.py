"""What the recipe keeps of a table: rows bound to scans, and rows that wait for later scans."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctprep.identity import id_keys, is_key, normalised, slow_digest, uid_digest
from ctprep.metadata.key_column import Match, only_choice
from ctprep.metadata.matching import Choice, Matcher, Target, row_key
from ctprep.metadata.recipe import Cells, KeptRow, KeptTable, RowKey
from ctprep.metadata.table import Row, UserTable

# Past these, rows that match no scan are not kept. A patient's id takes 40 ms to digest.
MOST_WAITING_ROWS, MOST_WAITING_PATIENTS = 100_000, 500


class _Pending(NamedTuple):
    """A row whose keys and patient are not yet digested."""

    row: KeptRow
    choice: Choice


def keep_rows(
    table: UserTable,
    match: Match,
    cells_of: Callable[[Row], Cells],
    saved_keys: Mapping[str, list[str]],
    *,
    hide_patients: bool = False,
) -> tuple[dict[str, list[KeptRow]], KeptTable]:
    """Each scan's rows, and the rest. `saved_keys` are the `patient_keys` of earlier tables."""
    name = os.path.basename(table.name)

    def pending(row: Row, choice: Choice) -> _Pending:
        return _Pending(KeptRow(name, row.number, cells_of(row)), choice)

    matched = [pending(row, choice) for row, choice in match.rows]
    # A row that names a slice's file cannot be matched later.
    is_whole = len(match.unmatched) <= (0 if match.by_slice else MOST_WAITING_ROWS)
    unmatched = match.unmatched if is_whole else []
    spare = [pending(row, Choice([], [_own_key(row, match)])) for row in unmatched]
    ids, spare_ids = _plain_ids(matched, hide_patients), _plain_ids(spare, hide_patients)
    if len(spare_ids - ids) > MOST_WAITING_PATIENTS:
        spare, spare_ids, is_whole = [], set(), False
    keys, saved = _keys_of(sorted(ids | spare_ids), saved_keys)

    # A table may have a row for each slice, so equal rows are kept once.
    bound: dict[str, dict[tuple, KeptRow]] = defaultdict(dict)
    waiting: dict[tuple, tuple[RowKey, KeptRow]] = {}
    for row, choice in [*matched, *spare]:
        if hide_patients and row.cells.get("patient") in keys:
            row = row._replace(cells=row.cells | {"patient": keys[row.cells["patient"]]})
        content = tuple(row.cells.items())
        for target in choice.targets:
            bound[target.id].setdefault(content, row)
        for key in choice.later:
            key = key._replace(patient=keys.get(normalised(key.patient), key.patient))
            waiting.setdefault((key, content), (key.digested(uid_digest), row))
    rows = {scan_id: [*own.values()] for scan_id, own in bound.items()}
    return rows, KeptTable([*waiting.values()], is_whole, patient_keys=saved)


def _own_key(row: Row, match: Match) -> RowKey:
    cell = row.cells[match.column]
    return RowKey(patient=cell, level=match.level) if match.by_patient else row_key(cell)


def _plain_ids(rows: Iterable[_Pending], hide_patients: bool) -> set[str]:
    """The patients' ids that must be digested before these rows are stored."""
    ids = set()
    for row, choice in rows:
        ids |= {normalised(key.patient) for key in choice.later if not is_key(key.patient)}
        if hide_patients and not is_key(patient := row.cells.get("patient", "")):
            ids.add(patient)
    return ids - {""}


def _keys_of(
    ids: list[str], saved_keys: Mapping[str, list[str]]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The key of each id, and what to save so that the same ids need not be digested again."""
    if not ids:
        return {}, {}
    all_ids = slow_digest(*ids)
    keys = saved_keys.get(all_ids) or list(id_keys(ids).values())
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
