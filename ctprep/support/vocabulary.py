"""The words that name classes and splits, in a table's cell or among the words of a folder."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ctprep.support.text import natural_key

POSITIVE, NEGATIVE = "positive", "negative"
TRAIN, VAL, TEST = "train", "val", "test"
UNFIT = ("non-axial", "no-lung")  # the flags that keep a scan out of training

_RESULTS = {
    **dict.fromkeys(("positive", "positives", "pos"), POSITIVE),
    **dict.fromkeys(("negative", "negatives", "neg"), NEGATIVE),
}
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
NO_VALUE = {"", "na", "nan", "null", "unknown", "unlabelled", "unlabeled"}
_NEGATIONS = {"non", "no", "not", "without"}
# With one of these, a name says neither yes nor no: `post-covid`, `covid_vs_flu`, `COVID?`.
_DOUBTS = {"?", "pre", "post", "long", "anti", "vs", "versus", "and", "or", "false", "like"}
_DOUBTS |= {"suspect", "suspected", "possible", "probable", "unconfirmed", "excluded", "retest"}
_HEALTHY = {"normal", "normals", "healthy", "control", "controls"}
_COMMON_CLASSES = _HEALTHY | {"abnormal", "pneumonia", "cap", "cp", "ncp", "viral", "bacterial"}
_COMMON_CLASSES |= {"influenza", "tuberculosis", "tb", "cancer", "benign", "malignant", "nodule"}
_COMMON_CLASSES |= {"fibrosis", "emphysema", "copd", "other", "others"}
# These add nothing to a class: `COVID-19 Cases` is `covid`.
_FILLERS = {"case", "cases", "patients", "class", "group", "part", "batch"}
# A class may come in a few parts, as covid1 and covid2. Other numbers are patients or years.
_PART_NUMBERS = {str(number) for number in range(1, 13)}

_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_COVID = r"(?i)covid([-_ .]*(20)?19(?!\d))?"
# Applied in turn, these set a name's words apart and spell out its signs.
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (_COVID, " covid\0"),
        (r"^imagesTr$", "train"),  # as the Medical Decathlon and nnU-Net name their folders
        (r"^imagesVal?$", "val"),
        (r"^imagesTs$", "test"),
        (r"(?i)(?<=[a-z])\d+(?=[a-z])", "x"),  # `cov19d` is one word, and counts nothing
        (r"[?!~±¬≠]|\+\s*/?\s*-", " ? "),
        (r"(?i)[(\[]\s*-\s*[)\]]|-\s*ve(?![a-z])|-\s*$|^\s*-|\0-(?=\s)", " negative "),
        (r"(?i)\+(\s*ve(?![a-z]))?", " positive "),
        (r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " "),
        (rf"(?i)({'|'.join(_SPLITS)})(?=(data|set|images|scans|split)(set)?(?![a-z]))", r"\1 "),
    )
]


class Naming(NamedTuple):
    """A class or split that was found among the words of a name."""

    meaning: str
    other_words: tuple[str, ...]
    numbers: tuple[str, ...]

    @property
    def is_whole_name(self) -> bool:
        return not self.other_words and not self.numbers


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()  # full-width letters too


@lru_cache(maxsize=4096)
def simplified(text: str) -> str:
    """Letters and digits only, in lower case: `Non-COVID` and `non_covid` become one word."""
    return re.sub(r"[\W_]+", "", _folded(text))


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """In lower case, with numbers apart: `CT_NonCOVID2` is ct, non, covid, 2."""
    text = unicodedata.normalize("NFKC", name).translate(_DASHES)
    if not any(map(str.isalpha, text)):
        return tuple(re.findall(r"\d+", text))  # a lone dash often stands for a blank
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return tuple(re.findall(r"[^\W\d_]+|\d+|\?", text.casefold()))


def _naming(meanings: set[str], rest: list[str]) -> Naming | None:
    if len(meanings) != 1 or not _DOUBTS.isdisjoint(rest):
        return None
    numbers = tuple(filter(str.isdecimal, rest))
    return Naming(meanings.pop(), tuple(word for word in rest if word not in numbers), numbers)


def class_in(name: str) -> Naming | None:
    """The class among the words of `name`, unless another word negates or contradicts it."""
    text = " ".join(words_of(name))
    text, negated = re.subn(rf"\b({'|'.join(_NEGATIONS)}) covid\b|\bcovid free\b", "negative", text)
    words = text.split()
    meanings = {_RESULTS[word] for word in words if word in _RESULTS}
    if "covid" in words and (negated or not meanings):
        meanings.add(POSITIVE)
    if not _NEGATIONS.isdisjoint(words) or (POSITIVE in meanings and _HEALTHY & set(words)):
        return None
    return _naming(meanings, [word for word in words if word != "covid" and word not in _RESULTS])


def split_in(name: str) -> Naming | None:
    """The split among the words of `name`, unless another word negates or contradicts it."""
    words = words_of(name)
    if any(a in _NEGATIONS and b in _SPLITS for a, b in pairwise(words)):
        return None
    meanings = {_SPLITS[word] for word in words if word in _SPLITS}
    return _naming(meanings, [word for word in words if word not in _SPLITS and word != "set"])


def has_number(name: str) -> bool:
    """The 19 of COVID-19 is none."""
    return any(map(str.isdecimal, re.sub(_COVID, "", name)))


def has_split_word(name: str) -> bool:
    return not _SPLITS.keys().isdisjoint(words_of(name))


def class_named(text: str) -> str | None:
    """The class that the whole of `text` names, such as `Non-COVID` or `COVID (+)`."""
    found = class_in(text)
    return found.meaning if found and found.is_whole_name else None


def split_named(text: str) -> str | None:
    """The split that the whole of `text` names, such as `Validation set`."""
    found = split_in(text)
    return found.meaning if found and found.is_whole_name else None


def plain_class(name: str) -> str | None:
    """Also `covid2`, `CT_COVID` and `COVID-19 Cases`, but not `COVID-CT` or `covid_001`, which are
    as likely to name a dataset and a patient."""
    found = class_in(name)
    if found is None or not _PART_NUMBERS.issuperset(found.numbers):
        return None
    others = found.other_words[words_of(name)[0] == "ct" :]
    return found.meaning if _FILLERS.issuperset(others) else None


def common_class(name: str) -> str | None:
    """The label of a folder that is named only by everyday class words: `Normal Cases`, `cap2`."""
    words = [word for word in words_of(name) if not word.isdecimal()]
    if _COMMON_CLASSES.isdisjoint(words) or set(words) - _COMMON_CLASSES - _FILLERS - {"ct"}:
        return None
    return re.sub(r"[\W_]*\d+", "", name).strip("-_ ").lower()


def class_order(labels: Iterable[str | None], positive: str | None = POSITIVE) -> list[str]:
    """The distinct labels, as a model's outputs are ordered: negative first, and positive last."""
    names = sorted({label for label in labels if label is not None}, key=natural_key)
    return sorted(names, key=lambda name: (name == positive, name != NEGATIVE))


def answer_named(text: str) -> str | None:
    """The class that a yes or a no stands for."""
    word = re.sub(r"[.,]0+$", "", _folded(text).translate(_DASHES).strip())
    if word in ("1", "yes", "y", "true", "t", "+", "(+)"):
        return POSITIVE
    return NEGATIVE if word in ("0", "no", "n", "false", "f", "-", "(-)") else None


def is_yes_no(labels: Iterable[str]) -> bool:
    return all(class_named(label) or answer_named(label) for label in labels)


def label_named(cell: str) -> str:
    """1 and 0 stay as they are, since only all the labels together say what they mean."""
    return class_named(cell) or cell.casefold().removesuffix(".0")


def is_blank(cell: str) -> bool:
    return simplified(cell) in NO_VALUE


def labels_named(cells: set[str]) -> dict[str, str]:
    """A lone dash is a blank, unless the column also has a plus."""
    has_signs = any(answer_named(cell) == POSITIVE for cell in cells if is_blank(cell))
    return {
        cell: label_named(cell) if not is_blank(cell) or (has_signs and answer_named(cell)) else ""
        for cell in cells
    }


def without_zip(name: str) -> str:
    return name[:-4] if name.lower().endswith(".zip") else name


@lru_cache(maxsize=1024)
def named_folders(path: str) -> frozenset[str]:
    """The classes and splits that the folders of `path` name."""
    names = [*map(without_zip, path.split("/"))]
    splits = [found.meaning for found in map(split_in, names) if found]
    return frozenset(filter(None, [*map(plain_class, names), *splits]))
