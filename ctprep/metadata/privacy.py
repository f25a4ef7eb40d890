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
        "kin",
    ]
)
_PERSONAL_HEADER = re.compile(
    r".*(instanceuid|seriesuid|studyuid|dateofbirth|birthdate|accession).*|(series|study)id|accno"
    r"|.*birth(?!weight).*|(pat|pt|patients?|subject|first|last|sur|middle|family|given|full"
    r"|.*physicians?|doctor)*(name|dob)|nameof(the)?(patient|subject|participant)"
)
_MEASURE_WORD = re.compile(
    r".*(volume|size|area|platelet|voxel|pixel|dose|level)s?|(cell)?counts?|vol|mm|plt|load"
)
_NOTE_WORDS = {"note", "notes", "comment", "comments", "remark", "remarks"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?<![\d.])(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d))(?!\d)"
    rf"|\d\W{{0,2}}{_MONTH}\W{{0,2}}\d\d|\b{_MONTH}\W+\d\d?\W+\d{{4}}",
    re.IGNORECASE,
)
_DECIMALS = re.compile(r"[\[(]?\s*([+-]?\d+([.,]\d+)?(e[+-]?\d+)?\b[\s,;]*)+[\])]?", re.IGNORECASE)
_FRACTION = re.compile(r"[.,]\d*[1-9]|e[+-]?\d", re.IGNORECASE)
_ZERO_FRACTION = re.compile(r"\.0+\b")
_DAY_NUMBER = re.compile(r"[1-5]\d{4}(\.\d+)?")  # a date, as a spreadsheet counts it
_LONG_NUMBER = re.compile(r"\d{6}|\d(?:[ .-]?\d){8}")
_FULL_NAME = re.compile(r"[^\W\d_]{2,}(?:[ ,^]+[^\W\d_]+\.?)+")
# An e-mail address, a name as DICOM writes it, or a name with a title.
_SURELY_PERSONAL = re.compile(r"@|[^\W\d_]\^[^\W\d_]{2}|\b(Dr|Mr|Mrs|Ms|Miss|Prof)\.? [A-Z]")
# Such as `<5`, `120/80`, `2.5 mm`, `40%` and `045Y`; or a short code, such as `T2N0M0` and `J18.9`.
_READING = re.compile(
    r"[<>≤≥~]?=? ?-?\d{1,4}([.,]\d+)?( ?[/x×-] ?\d{1,3}([.,]\d+)?)* ?(%|\D{1,6}[23]?)?"
    r"|([A-Za-z]{1,2}\d\d?[a-c]?(\.\d\d?)?){1,3}"
)

MOST_WORDS_IN_A_CATEGORY = 5
FEWEST_VALUES_OF_FREE_TEXT = 12
FEWEST_VALUES_THAT_NEVER_REPEAT = 6
MOST_CATEGORIES_LIKE_NAMES = 30


def identifies(header: str, cells: Collection[str]) -> bool:
    """Free text, dates and long numbers may. Categories and measurements do not.

    `cells` has one cell for each scan, so that a category is seen to repeat.
    """
    words = _words(header)
    if words & _PERSONAL_WORDS or _PERSONAL_HEADER.fullmatch(simplified(header)):
        return True
    if column_key(header) == "patient":
        return True
    filled = [cell for cell in cells if cell]
    values = set(filled)
    is_measure = any(map(_MEASURE_WORD.fullmatch, words))
    if any(_is_date_or_number(v, is_measure) or _SURELY_PERSONAL.search(v) for v in values):
        return True
    if "date" in words and any(_DAY_NUMBER.fullmatch(value) for value in values):
        return True
    texts = [v for v in values if not _DECIMALS.fullmatch(v) and not _READING.fullmatch(v)]
    if 2 * len(texts) <= len(filled) and len(texts) == len(values):
        return len(texts) > MOST_CATEGORIES_LIKE_NAMES and are_names(texts)
    longest = max((len(re.findall(r"[^\W\d_]+", text)) for text in texts), default=0)
    is_varied = len(texts) >= FEWEST_VALUES_OF_FREE_TEXT and 2 * len(texts) > len(filled)
    never_repeats = len(texts) == len(filled) >= FEWEST_VALUES_THAT_NEVER_REPEAT
    is_prose = longest > (2 if words & _NOTE_WORDS else MOST_WORDS_IN_A_CATEGORY)
    return is_prose or are_names(values) or is_varied or never_repeats


def _words(header: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(header)}


def _is_date_or_number(value: str, is_measure: bool) -> bool:
    if _DATE.search(value):
        return True
    if _DECIMALS.fullmatch(value) and (is_measure or _FRACTION.search(value)):
        return False
    return bool(_LONG_NUMBER.search(_ZERO_FRACTION.sub("", value)))


def is_measurement(header: str, cells: Collection[str]) -> bool:
    is_measure = any(map(_MEASURE_WORD.fullmatch, _words(header)))
    return is_measure and all(map(_DECIMALS.fullmatch, filter(None, cells)))


def are_names(values: Collection[str]) -> bool:
    """Whether most look like `Ann Lee`."""
    return 2 * sum(bool(_FULL_NAME.fullmatch(v)) and v.istitle() for v in values) > len(values)


def has_long_numbers(cells: Collection[str]) -> bool:
    return any(map(_LONG_NUMBER.search, cells))
