"""Labels, splits, patients and other columns from a user's table."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ctprep.errors import CtprepError
from ctprep.identity import is_placeholder, uid_digest
from ctprep.metadata.matching import Match, Matcher
from ctprep.metadata.table import Row, UserTable
from ctprep.sources.scan import SourceScan
from ctprep.support.columns import HOSPITAL_NUMBERS, ROLES, is_identifier
from ctprep.support.vocabulary import answer_named, class_named, simplified, split_named

NO_VALUE = {"", "na", "nan", "null", "unknown", "unlabelled", "unlabeled"}


def with_columns(scan: SourceScan, columns: Mapping[str, str]) -> SourceScan:
    """`scan` with a table's row. An empty label or split there clears the folder's."""
    return replace(
        scan,
        columns=dict(columns),
        label=columns.get("label", scan.label) or None,
        split=columns.get("split", scan.split) or None,
        patient=columns.get("patient") or scan.patient,
    )


def columns_by_scan(
    table: UserTable, match: Match, matcher: Matcher, *, overrule_folders: bool = False
) -> dict[str, dict[str, str]]:
    """For each matched scan's id, its row, with the known columns under their standard names."""
    roles = _roles(table, match)
    others = [
        c for c in table.header if c not in (match.column, *roles.values()) and not is_identifier(c)
    ]
    labels = (
        _labels({row.cells[roles["label"]] for row, _ in match.rows}) if "label" in roles else {}
    )
    joined: dict[str, tuple[Row, dict[str, str]]] = {}
    for row, scans in match.rows:
        cells = {role: row.cells[column] for role, column in roles.items()}
        if "label" in cells:
            cells["label"] = labels[cells["label"]]
        if split := cells.get("split"):
            cells["split"] = split_named(split) or ("" if _is_blank(split) else split.lower())
        patient = cells.get("patient", "")
        # A table may well count its patients from 0, or call one X.
        if _is_blank(patient) or (
            is_placeholder(patient) and simplified(patient).isalpha() and len(patient) > 3
        ):
            cells.pop("patient", None)
        cells |= {column: row.cells[column] for column in others}
        cells = {
            c: v for c, v in cells.items() if v or (overrule_folders and c in ("label", "split"))
        }
        for scan in scans:
            first, earlier = joined.setdefault(scan.id, (row, dict(cells)))
            for column, value in cells.items():
                if earlier.setdefault(column, value) != value:
                    raise CtprepError(
                        f"{table.where(row)} gives {scan.id} the {column} {value!r}, and row "
                        f"{first.number} gives it {earlier[column]!r}; keep one"
                    )
                from_folder = getattr(scan, column) if column in ("label", "split") else None
                if from_folder not in (None, value) and not overrule_folders:
                    raise CtprepError(
                        f"{table.where(row)} gives {scan.id} the {column} {value!r}, and its "
                        f"folder says {from_folder!r}; correct the row or move the scan"
                    )
    columns = {scan_id: cells for scan_id, (_, cells) in joined.items()}
    if "patient" in roles:
        column = roles["patient"]
        cells_of = [row.cells[column] for row in table.rows]
        always = simplified(column) in HOSPITAL_NUMBERS
        if always or is_identifier(column) or matcher.names_headers(cells_of):
            _hide_hospital_numbers(match, columns, always)
    return columns


def _is_blank(cell: str) -> bool:
    return simplified(cell) in NO_VALUE and cell.strip() != "+"


def _roles(table: UserTable, match: Match) -> dict[str, str]:
    """The column that plays each role; of several, the one with the plainest name."""
    present = {simplified(column): column for column in table.header}
    roles = {
        role: next(present[name] for name in names if name in present)
        for role, names in ROLES.items()
        if not present.keys().isdisjoint(names)
    }
    has_folder_labels = any(scan.label for _, scans in match.rows for scan in scans)
    if simplified(roles.get("label", "")) == "category" and has_folder_labels:
        # The challenge's Name;Category files grade the severity of positive scans from 1 to 4.
        values = {row.cells[roles["label"]] for row, _ in match.rows}
        if values & {"2", "3", "4"}:
            del roles["label"]
    if roles.get("patient") == match.column and all(scans[0].series for _, scans in match.rows):
        del roles["patient"]  # the headers say the same, as a digest
    return roles


def _labels(cells: set[str]) -> dict[str, str]:
    """1 and 0, or yes and no, are positive and negative where there is no third label."""
    given = {cell for cell in cells if not _is_blank(cell)}
    two_valued = all(class_named(cell) or answer_named(cell) for cell in given)

    def label(cell: str) -> str:
        plain = cell.casefold().removesuffix(".0")
        return class_named(cell) or (answer_named(cell) if two_valued else None) or plain

    return {cell: label(cell) if cell in given else "" for cell in cells}


def _hide_hospital_numbers(match: Match, columns: dict[str, dict[str, str]], always: bool) -> None:
    """Keep only who belongs together: for DICOM, whose headers hold the same ids, or always."""
    patients = defaultdict(list)
    for _, scans in match.rows:
        for scan in scans:
            if patient := columns[scan.id].get("patient"):
                patients[patient].append(scan)
    owners = defaultdict(set)
    for patient, scans in patients.items():
        for scan in scans:
            owners[scan.patient].add(patient)
    for scans in patients.values():
        name = min((scan.patient for scan in scans if scan.patient), default="")
        if name or always:
            if not name or len(owners[name]) > 1:
                name = f"patient-{uid_digest(min(scan.fingerprint for scan in scans))}"
            for scan in scans:
                columns[scan.id]["patient"] = name
