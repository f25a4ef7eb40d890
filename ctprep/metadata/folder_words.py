"""Labels and splits from the words of folder names.

One rule: a class or split word among the words of a folder's name counts, unless it is negated,
it is contradicted, or the folder is itself a scan.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePath

from ctprep.sources.layout import unpacked_name
from ctprep.support.vocabulary import (
    NEGATIVE,
    POSITIVE,
    TRAIN,
    Naming,
    class_in,
    common_class,
    has_number,
    has_split_word,
    plain_class,
    simplified,
    split_in,
    words_of,
)

NOT_A_CLASS = {"unlabelled", "unlabeled", "unknown", "unsorted"}
HELD_OUT = "held-out"  # in place of a folder's own name, where that must stay private

Levels = tuple[str, ...]  # a folder, as the names on its path


class FolderWords:
    """Reads the class and split of the folders of one source. The nearest folder wins."""

    def __init__(self, folders: Iterable[Levels], *, anonymous: bool) -> None:
        """`folders` are those that hold scans."""
        self._anonymous = anonymous
        inside: dict[Levels, set[str]] = defaultdict(set)
        for folder in set(folders):
            for depth, name in enumerate(folder):
                inside[folder[:depth]].add(name)
        classes: dict[Levels, Naming] = {}
        splits: dict[Levels, Naming] = {}
        for parent, names in inside.items():
            classes |= {(*parent, name): found for name, found in _classes_among(names).items()}
            splits |= {(*parent, name): found for name in names if (found := split_in(name))}
        classes, self._splits = _without_datasets(classes), _without_datasets(splits)
        known = {f: found for f, found in classes.items() if found.meaning in (POSITIVE, NEGATIVE)}
        self._holds_class = {folder[:-1] for folder in known}
        self._holds_whole_class = {f[:-1] for f, found in known.items() if found.is_whole_name}
        self._holds_training = {f[:-1] for f, s in self._splits.items() if s.meaning == TRAIN}
        self._classes = {f: found for f, found in classes.items() if f[:-1] in self._holds_class}

    def label(self, folder: Levels) -> str | None:
        if known := _nearest(self._classes, folder):
            return known
        # Any other folder beside a class folder is a class too: covid/, sarcoidosis/.
        for depth, name in reversed(list(enumerate(folder))):
            # Beside covid_1/, a folder called patient_2/ is more likely a patient.
            parents = self._holds_whole_class if has_number(name) else self._holds_class
            if folder[:depth] in parents and self._may_be_class(folder[: depth + 1]):
                return None if self._anonymous else name.lower()
        return None

    def _may_be_class(self, folder: Levels) -> bool:
        name = folder[-1]
        is_something_else = has_split_word(name) or simplified(name) in NOT_A_CLASS
        return bool(name) and not is_something_else and folder not in self._holds_class

    def split(self, folder: Levels) -> str | None:
        if known := _nearest(self._splits, folder):
            return known
        # Classes in a folder beside train/, such as external/, are held out under its name.
        for depth, name in enumerate(folder):
            here = folder[: depth + 1]
            is_beside_training = name and here[:-1] in self._holds_training
            if is_beside_training and here in self._holds_class and here not in self._classes:
                return HELD_OUT if self._anonymous else name.lower()
        return None


def _classes_among(names: set[str]) -> dict[str, Naming]:
    """Those of a folder's subfolders that are classes.

    Datasets and patients are also named after the disease, as `COVID-19-CT-Seg` and `covid_001`
    are, and `Negative_Margin` is about something else. Such a name needs its opposite beside it.
    """
    found = {name: naming for name in names if (naming := class_in(name))}
    # covid1 and covid2 are the parts of a class, but covid1 to covid50 are patients.
    are_parts = all(plain_class(n) for n, f in found.items() if f.numbers and not f.other_words)
    opposites = {(naming.meaning, naming.other_words) for naming in found.values()}
    sure = {
        name: naming
        for name, naming in found.items()
        if (plain_class(name) and (are_parts or not any(map(str.isdigit, name))))
        or (naming.meaning == NEGATIVE and "covid" in words_of(name))
        or {(POSITIVE, naming.other_words), (NEGATIVE, naming.other_words)} <= opposites
    }
    common = {name: Naming(label, (), ()) for name in names if (label := common_class(name))}
    if common or any(naming.meaning == NEGATIVE for naming in sure.values()):
        sure |= {name: naming for name, naming in found.items() if "covid" in words_of(name)}
    return common | sure if sure else {}


def _without_datasets(named: dict[Levels, Naming]) -> dict[Levels, Naming]:
    """A folder called `covid` that holds both classes is a dataset, and no class itself."""
    below = defaultdict(set)
    for folder, found in named.items():
        for depth in range(1, len(folder)):
            if folder[:depth] in named:
                below[folder[:depth]].add(found.meaning)
    return {
        folder: found
        for folder, found in named.items()
        if len(below[folder]) < 2 or (found.is_whole_name and found.meaning not in below[folder])
    }


def _nearest(named: dict[Levels, Naming], folder: Levels) -> str | None:
    """A numbered folder may be a patient's, as in `train/test_12/`, so it yields to one above."""
    found = [*filter(None, (named.get(folder[:depth]) for depth in range(len(folder), 0, -1)))]
    sure = [each for each in found if not each.numbers or each.meaning == NEGATIVE]
    return (sure or found)[0].meaning if found else None


def named_by_source(source: str, read: Callable[[str], Naming | None], is_scan: bool) -> str | None:
    """For a SOURCE such as data/train/covid, what its own last folders say.

    A name counts only beside another of its kind (covid beside non-covid), since a dataset's own
    folder is often called `covid` or `test`.
    """
    path = PurePath(source)
    for folder in (path, *path.parents)[:3]:
        own = read(unpacked_name(folder.name))
        if own is None or len(own.other_words) > 1 or (own.numbers and is_scan and folder == path):
            continue
        try:
            siblings = filter(None, (read(unpacked_name(n)) for n in os.listdir(folder.parent)))
        except OSError:
            return None
        if any(s.meaning != own.meaning and s.other_words == own.other_words for s in siblings):
            return own.meaning
        if own.is_whole_name:
            return None
    return None
