"""Labels and splits from the names of the folders above a scan."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

from ctprep.params import ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.support.vocabulary import (
    TRAIN,
    class_named,
    simplified,
    split_hinted,
    split_named,
    without_zip,
)

NOT_A_CLASS = {"unlabelled", "unlabeled", "unknown", "unsorted"}


def fields_from_paths(
    source: str, scans: Sequence[SourceScan], options: ReadOptions, *, anonymous: bool = False
) -> dict[str, dict[str, str]]:
    """For each scan's id, what its path says: label, split, and any other field of --layout."""
    names = FolderNames(source, [scan.path for scan in scans])
    found = {s.id: {"label": names.label(s.path), "split": names.split(s.path)} for s in scans}
    return {i: {name: v for name, v in fields.items() if v} for i, fields in found.items()}


def layout_advice(
    source: str,
    scans: Sequence[SourceScan],
    no_label: Sequence[SourceScan],
    no_split: Sequence[SourceScan],
    options: ReadOptions,
) -> list[str]:
    """Lines for the summary, where scans ended up with no label or no split."""
    return []


class FolderNames:
    """Reads the class and split of each scan in one source. The nearest folder wins."""

    def __init__(self, source: str, paths: Iterable[str]) -> None:
        self._holds_classes: set[tuple[str, ...]] = set()
        self._holds_training: set[tuple[str, ...]] = set()
        for parts in {tuple(path.split("/")[:-1]) for path in paths}:
            for depth, name in enumerate(map(without_zip, parts)):
                if class_named(name):
                    self._holds_classes.add(parts[:depth])
                elif split_hinted(name) == TRAIN:
                    self._holds_training.add(parts[:depth])
        self._source_label = _named_by_source(source, class_named)
        self._source_split = _named_by_source(source, split_named)

    def label(self, path: str) -> str | None:
        parts = path.split("/")
        for name in reversed(parts):
            if known := class_named(without_zip(name)):
                return known
        # A folder beside a class folder is a class too: covid/, normal/, pneumonia/.
        for depth in reversed(range(len(parts) - 1)):
            name = without_zip(parts[depth])
            beside_a_class = tuple(parts[:depth]) in self._holds_classes
            if beside_a_class and not split_hinted(name) and simplified(name) not in NOT_A_CLASS:
                return name.lower()
        return self._source_label

    def split(self, path: str) -> str | None:
        parts = path.split("/")
        names = [*map(without_zip, reversed(parts))]
        if known := next(
            filter(None, [*map(split_named, names), *map(split_hinted, names[1:])]), None
        ):
            return known
        # Classes in a folder beside train/, such as external/, are held out under its name.
        for depth in range(len(parts) - 1):
            here = tuple(parts[: depth + 1])
            if here[:-1] in self._holds_training and here in self._holds_classes:
                return without_zip(here[-1]).lower()
        return self._source_split


def _named_by_source(source: str, meaning: Callable[[str], str | None]) -> str | None:
    """For a SOURCE such as data/train/covid, what its own last folders say.

    A name counts only beside another of its kind (covid beside non-covid), since a dataset's own
    folder is often called `covid` or `test`.
    """
    folder = PurePath(source)
    for _ in range(3):
        if own := meaning(without_zip(folder.name)):
            try:
                siblings = {meaning(without_zip(name)) for name in os.listdir(folder.parent)}
            except OSError:
                return None
            return own if siblings - {own, None} else None
        folder = folder.parent
    return None
