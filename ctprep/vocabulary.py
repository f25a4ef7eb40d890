"""The spellings of classes and splits that mean the same."""

import re
from functools import cache

POSITIVE, NEGATIVE = "positive", "negative"
TRAIN, VAL, TEST = "train", "val", "test"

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


def simplified(text: str) -> str:
    """Letters and digits only, in lower case: `Non-COVID` and `non_covid` become one word."""
    return re.sub(r"[\W_]+", "", text.casefold())


def class_named(text: str) -> str | None:
    if text.rstrip().endswith("-"):  # "COVID-" is the opposite of "COVID"
        return NEGATIVE if simplified(text) in ("covid", "covid19") else None
    return _CLASS_OF.get(simplified(text))


def split_named(text: str) -> str | None:
    return _SPLIT_OF.get(simplified(text))


_COLUMNS = {
    "label": "label labels class category diagnosis target",
    "split": "split set subset partition",
    "patient": "patient patientid subject subjectid",
    "centre": "centre center datacentre datacenter site hospital",
}
_COLUMN_OF = {word: name for name, words in _COLUMNS.items() for word in words.split()}


@cache
def column_key(header: str) -> str:
    """One name for a table's column, however it is spelled: `Data_Center` is `centre`."""
    return _COLUMN_OF.get(simplified(header), simplified(header))
