"""The spellings of a table's column headers that mean the same."""

import re
from functools import cache

from ctprep.support.vocabulary import simplified

HOSPITAL_NUMBERS = (
    "mrn",
    "medicalrecordnumber",
    "nhsnumber",
    "hospitalnumber",
    "patientnumber",
    "patientno",
)
# The headers of a table's known columns, the plainest first.
ROLES = {
    "label": ("label", "labels", "class", "diagnosis", "target", "category"),
    "split": ("split", "set", "subset", "partition"),
    "patient": ("patient", "patientid", "subject", "subjectid", *HOSPITAL_NUMBERS),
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
    "patient": " ".join(ROLES["patient"]),
}
KEY_KINDS = list(_KEYS)
_KEY_OF = {word: kind for kind, words in _KEYS.items() for word in words.split()}
_IDENTIFIER = re.compile(
    r".*uid|(patient|subject|series|study)id|dob|.*birth.*|acc(ession.*|no)|ssn"
    r"|(pat|patients?|first|last|sur|family|given|full)?name|address|phone|email|"
    + "|".join(HOSPITAL_NUMBERS)
)


@cache
def column_key(header: str) -> str:
    """One name for a table's column, however it is spelled: `Data_Center` is `centre`."""
    return _ROLE_OF.get(simplified(header), simplified(header))


def key_kind(header: str) -> str | None:
    return _KEY_OF.get(simplified(header))


def is_identifier(header: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(simplified(header)))
