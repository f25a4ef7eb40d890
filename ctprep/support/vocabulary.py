"""The spellings of classes and splits that mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from ctprep.support.text import natural_key

POSITIVE, NEGATIVE = "positive", "negative"
TRAIN, VAL, TEST = "train", "val", "test"
UNFIT = ("non-axial", "no-lung")  # the flags that keep a scan out of training

_CLASSES = {
    POSITIVE: "positive positives pos covid covid19 covidpositive covid19positive",
    NEGATIVE: "negative negatives neg noncovid noncovid19 nocovid notcovid covidnegative "
    "covid19negative",
}
_SPLITS = {
    TRAIN: "train training trainset trainingset",
    VAL: "val valid validation validate valset validationset",
    TEST: "test testing testset testingset",
}
_CLASS_OF = {word: name for name, words in _CLASSES.items() for word in words.split()}
_SPLIT_OF = {word: name for name, words in _SPLITS.items() for word in words.split()}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()  # full-width letters too


@lru_cache(maxsize=4096)
def simplified(text: str) -> str:
    """Letters and digits only, in lower case: `Non-COVID` and `non_covid` become one word."""
    return re.sub(r"[\W_]+", "", _folded(text))


def class_named(text: str) -> str | None:
    if text.rstrip().endswith("-"):  # "COVID-" is the opposite of "COVID"
        return NEGATIVE if simplified(text) in ("covid", "covid19") else None
    return _CLASS_OF.get(simplified(text))


def class_order(labels: Iterable[str | None], positive: str | None = POSITIVE) -> list[str]:
    """The distinct labels, as a model's outputs are ordered: negative first, and positive last."""
    names = sorted({label for label in labels if label is not None}, key=natural_key)
    return sorted(names, key=lambda name: (name == positive, name != NEGATIVE))


def split_named(text: str) -> str | None:
    return _SPLIT_OF.get(simplified(text))


def split_hinted(text: str) -> str | None:
    """Also `test_data` and `Test Set 2`. A scan's own folder may be called `test1`, so ask this
    only of folders above it."""
    return _SPLIT_OF.get(
        re.sub(r"(dataset|data|set|images|scans|split)?\d*$", "", simplified(text))
    )


def answer_named(text: str) -> str | None:
    """The class that a yes or a no stands for."""
    word = re.sub(r"[.,]0+$", "", _folded(text).strip())
    if word in ("1", "yes", "y", "true", "t", "+"):
        return POSITIVE
    return NEGATIVE if word in ("0", "no", "n", "false", "f") else None


def without_zip(name: str) -> str:
    return name[:-4] if name.lower().endswith(".zip") else name


@lru_cache(maxsize=1024)
def named_folders(path: str) -> frozenset[str]:
    """The classes and splits that the folders of `path` name."""
    names = (class_named(name) or split_hinted(name) for name in map(without_zip, path.split("/")))
    return frozenset(filter(None, names))
