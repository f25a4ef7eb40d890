"""The spellings of a table's column headers that mean the same."""

import re
from collections.abc import Iterable
from functools import cache

from ctprep.support.vocabulary import simplified

_HOSPITAL_NUMBER = re.compile(
    r"(patient|pat|pt)?(mrn|medicalrecord(number|no)?|(nhs|hospital|hosp)(number|num|no))"
    r"|(patient|pat|pt)(number|num|no|nr)"
)
_PATIENT_ID = re.compile(
    r"(patient|pat|pt|subject|subj|participant|person)(id|identifier|code)|pid"
    r"|(subject|participant)(number|num|no)"
)
# The headers of a table's known columns, the plainest first.
ROLES = {
    "label": ("label", "labels", "class", "diagnosis", "target", "category"),
    "split": ("split", "set", "subset", "partition"),
    "patient": ("patient", "patientid", "subject", "subjectid", "participant"),
    "centre": ("centre", "center", "datacentre", "datacenter", "site", "hospital"),
}
_ROLE_OF = {word: role for role, words in ROLES.items() for word in words}

# The headers of columns that can say which scan a row means, the most exact kind first.
_KEYS = {
    "scan": "scan scans scanid scanname ctscanname ctscan path folder file filename filepath "
    "image volume volumename studyfile",
    "series": "seriesinstanceuid seriesuid seriesid",
    "study": "studyinstanceuid studyuid studyid",
    "any": "id name case caseid study",
}
KEY_KINDS = [*_KEYS, "patient"]
_KEY_OF = {word: kind for kind, words in _KEYS.items() for word in words.split()}


ATTRIBUTES = ("label", "split", "patient")  # of a scan, with or without a table


@cache
def spelling(name: str) -> str:
    """`Lung nodule` is `lung_nodule`. Signs count, as in `ER+` and `ER-`, or `<3mm` and `>3mm`."""
    return re.sub(r"[\s_]|(?<=[^\W\d])[-.](?=\w)", "", name.casefold())


def column_among(name: str, stored: Iterable[str]) -> str | None:
    """The one column of a store that `name` means, in the store's own spelling."""
    columns = list({spelling(column): column for column in [*stored, *ATTRIBUTES]}.values())
    for form, wanted in (
        (spelling, spelling(name)),
        (simplified, simplified(name)),
        (simplified, column_key(name)),
    ):
        if len(found := [column for column in columns if form(column) == wanted]) == 1:
            return found[0]
    return None


def is_hospital_number(header: str) -> bool:
    return bool(_HOSPITAL_NUMBER.fullmatch(simplified(header)))


@cache
def column_key(header: str) -> str:
    """One name for a table's column, however it is spelled: `Data_Center` is `centre`."""
    if is_hospital_number(header) or _PATIENT_ID.fullmatch(simplified(header)):
        return "patient"
    return _ROLE_OF.get(simplified(header), simplified(header))


def key_kind(header: str) -> str | None:
    return "patient" if column_key(header) == "patient" else _KEY_OF.get(simplified(header))
