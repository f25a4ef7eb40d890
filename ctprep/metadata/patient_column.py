"""Whether a table's patient column may be stored as it is written, and what stands for it."""

from ctprep.identity import is_key, normalised
from ctprep.metadata.key_column import Match
from ctprep.metadata.labels import Columns
from ctprep.metadata.matching import Matcher
from ctprep.metadata.privacy import are_names, has_long_numbers
from ctprep.metadata.table import UserTable
from ctprep.support.columns import is_hospital_number
from ctprep.support.vocabulary import simplified


def names_real_patients(
    table: UserTable, match: Match, columns: Columns, matcher: Matcher, *, anonymous: bool
) -> bool:
    """Whether the patient column may hold true hospital numbers or names."""
    header = columns.roles.get("patient")
    cells = {row.cells[header] for row in table.rows} - {""} if header else set()
    if not header or all(map(is_key, cells)):
        return False
    if anonymous or is_hospital_number(header) or "name" in simplified(header):
        return True
    if has_long_numbers(cells) or are_names(cells):
        return True
    is_dicom = any(target.patient for _, choice in match.rows for target in choice.targets)
    if simplified(header) not in ("patient", "subject") and is_dicom:
        return True
    header_ids = set(map(normalised, matcher.patient_ids().values()))
    return not header_ids.isdisjoint(map(normalised, cells))


def header_key_or_id(patient: str, matcher: Matcher) -> str:
    """Where headers hold this id, their key stands for it, since that is the harder to reverse."""
    if is_key(patient):
        return patient
    patient, ids = normalised(patient), matcher.patient_ids()
    keys = (target.patient for target in matcher.by_patient_id.get(patient, ()))
    return min((key for key in keys if normalised(ids.get(key, "")) == patient), default=patient)
