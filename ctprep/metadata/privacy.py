"""Which columns of a table could identify a person, by their header or by their values."""

import re
from collections.abc import Collection

from ctprep.support.columns import column_key
from ctprep.support.vocabulary import simplified

_PERSONAL_WORDS = frozenset(
    [
        "uid",
        "uids",
        "dob",
        "birthday",
        "birthdate",
        "surname",
        "forename",
        "firstname",
        "lastname",
        "mrn",
        "nhs",
        "acc",
        "accession",
        "ssn",
        "address",
        "phone",
        "telephone",
        "email",
        "postcode",
        "zip",
        "initials",
    ]
)
_PERSONAL_HEADER = re.compile(
    r".*(instanceuid|seriesuid|studyuid|dateofbirth|birthdate|accession).*|(series|study)id|accno"
    r"|.*birth(?!weight).*|(pat|pt|patients?|subject|first|last|sur|middle|family|given|full"
    r"|.*physicians?|doctor)*(name|dob)"
)
_MEASURE_HEADER = re.compile(r"volume|count|size|area|platelet|voxel|pixel|mm3|dose|level")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?<![\d.])(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d))(?!\d)"
    rf"|\d\W{{0,2}}{_MONTH}\W{{0,2}}\d\d|\b{_MONTH}\W+\d\d?\W+\d{{4}}",
    re.IGNORECASE,
)
_DECIMALS = re.compile(r"[\[(]?\s*([+-]?\d+([.,]\d+)?(e[+-]?\d+)?\b[\s,;]*)+[\])]?", re.IGNORECASE)
_FRACTION = re.compile(r"[.,]\d*[1-9]|e[+-]?\d", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"\d{6}|\d(?:[ .-]?\d){8}")
_FULL_NAME = re.compile(r"[^\W\d_]{2,}(?:[ ,^]+[^\W\d_]+\.?)+")

MOST_WORDS_IN_A_CATEGORY = 5
FEWEST_VALUES_OF_FREE_TEXT = 12


def identifies(header: str, cells: Collection[str]) -> bool:
    """Free text, dates and long numbers may. Categories and measurements do not.

    `cells` has one cell for each scan, so that a category is seen to repeat.
    """
    words = {word.lower() for word in _WORDS.findall(header)}
    if words & _PERSONAL_WORDS or _PERSONAL_HEADER.fullmatch(simplified(header)):
        return True
    if column_key(header) == "patient":
        return True
    filled = [cell for cell in cells if cell]
    values = set(filled)
    is_measure = bool(_MEASURE_HEADER.search(simplified(header)))
    if any(_is_date_or_number(value, is_measure) or "@" in value for value in values):
        return True
    texts = [value for value in values if not _DECIMALS.fullmatch(value)]
    if 2 * len(texts) <= len(filled) and len(texts) == len(values):
        return False
    longest = max((len(re.findall(r"[^\W\d_]+", text)) for text in texts), default=0)
    names = sum(bool(_FULL_NAME.fullmatch(text)) and text.istitle() for text in texts)
    is_varied = len(texts) >= FEWEST_VALUES_OF_FREE_TEXT and 2 * len(texts) > len(filled)
    return longest > MOST_WORDS_IN_A_CATEGORY or 2 * names > len(values) or is_varied


def _is_date_or_number(value: str, is_measure: bool) -> bool:
    if _DATE.search(value):
        return True
    if _DECIMALS.fullmatch(value) and (is_measure or _FRACTION.search(value)):
        return False
    return bool(_LONG_NUMBER.search(value))


def has_long_numbers(cells: Collection[str]) -> bool:
    return any(map(_LONG_NUMBER.search, cells))
