"""Which scan each mask file belongs to, going by their names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from ctprep.identity import uid_digest
from ctprep.masks.listing import MaskFile, location_of
from ctprep.masks.names import Key, bare, path_key, says_mask, words
from ctprep.sources.scan import SourceScan
from ctprep.support.text import DIGITS
from ctprep.support.vocabulary import TEST, TRAIN, VAL, named_folders

UID = re.compile(r"\d+(?:\.\d+){4,}")
FIRST_CHANNEL = re.compile(r"_0000$")  # nnU-Net adds it to the name of a scan

Words = tuple[str, ...]
Entries = dict[Key, list[tuple[SourceScan, Key]]]
Rank = tuple[int, ...]  # higher for a surer pair


def pair_by_name(
    root: str, files: Sequence[MaskFile], scans: Sequence[SourceScan], in_use: Collection[str]
) -> dict[str, list[MaskFile]]:
    """The files in `root` that fit each scan best, by its id. Ties are all given.

    Scans that are not `in_use` take part, so that their masks go to no other scan.
    """
    index = _Index(scans)
    paths = [file.location.removeprefix(root) or os.path.basename(root) for file in files]
    # What most masks are called and no scan is, such as `lungs`, says what they mark.
    counts = Counter(word for path in paths for word in set(words(path)) if not word.isdigit())
    ignored = {word for word, count in counts.items() if 2 * count > len(files)} - index.words
    # A zip often wraps its files in a folder of any name.
    wrapper = os.path.commonpath([os.path.dirname(path) for path in paths]) if files[1:] else ""
    wrapper = "" if index.has_name_of_scan(path_key(wrapper, ignored)) else wrapper
    folders = {part for path in paths for part in path_key(os.path.dirname(path))}

    claims: dict[str, list[tuple[Rank, MaskFile]]] = defaultdict(list)
    for file, path in zip(files, paths, strict=True):
        key = path_key(path.removeprefix(wrapper), ignored)
        whole, splits = path_key(file.location, ignored), _splits(root, file.location)
        ranks = {
            scan.id: (
                sureness,
                _common_end(whole, scan_key),
                _numbers(file.location) == _numbers(scan.id),  # 01 is not 1, if there are both
                _file_name(file.location) == _file_name(scan.id),
                scan.id in in_use,
                says_mask(path),
            )
            for sureness, scan, scan_key in index.find(key, path)
            if not _is_of_another_site(path, scan, folders)
            if not splits or splits & (_splits(scan.source, _location(scan)) or splits)
        }
        best = max(ranks.values(), default=())
        for scan_id, rank in ranks.items():
            if rank == best:
                claims[scan_id].append(((rank[0], rank[1], rank[-1]), file))
    return {
        scan_id: [file for rank, file in own if rank == max(rank for rank, _ in own)]
        for scan_id, own in claims.items()
    }


class _Index:
    """Scans by the ends of their paths."""

    def __init__(self, scans: Sequence[SourceScan]) -> None:
        self._by_end: Entries = defaultdict(list)
        self._by_id: Entries = defaultdict(list)
        self._by_folder: Entries = defaultdict(list)
        self._by_uid = {scan.series.series: scan for scan in scans if scan.series}
        self.words: set[str] = set()
        self._name_forms: set[Words] = set()
        for scan in scans:
            series = scan.id.removeprefix(scan.path or os.path.basename(scan.source))
            location = bare(_location(scan)) + series
            depth = len(path_key(os.path.dirname(scan.source)))
            for key in {path_key(location), path_key(FIRST_CHANNEL.sub("", location))}:
                self.words.update(*key[depth:])
                self._name_forms.update(map(_form, key[-1:]))
                self._by_id[key[depth + 1 :] or key[-1:]].append((scan, key))
                for start in range(len(key)):
                    self._by_end[key[start:]].append((scan, key))
            key = path_key(_location(scan))
            for end in range(depth + 1, len(key) + 1):
                for start in range(depth, end):
                    self._by_folder[key[start:end]].append((scan, key[:end]))

    def has_name_of_scan(self, folders: Key) -> bool:
        """Whether one is named as scans are. Its masks are then that patient's, listed or not."""
        return not self._name_forms.isdisjoint(map(_form, folders))

    def find(self, key: Key, path: str) -> Iterator[tuple[int, SourceScan, Key]]:
        """The scans that a mask may belong to, by the surest rule that finds any."""
        ends = (key[n:] for n in range(1, len(key)) if not self.has_name_of_scan(key[:n]))
        uids = (self._by_uid.get(uid_digest(uid)) for uid in UID.findall(bare(path)))
        rules: list[list[tuple[SourceScan, Key]]] = [
            [(scan, ()) for scan in uids if scan],
            self._by_end.get(key, []),  # a_mask for train/a
            [entry for end in ends for entry in self._by_id.get(end, [])],  # set1/a for a
            self._by_folder.get(key, []),  # a_mask for a/study/series
            [(s, own + key[-1:]) for s, own in self._by_end.get(key[:-1], [])],  # a/tumour for a
        ]
        sureness, found = next(((-n, found) for n, found in enumerate(rules) if found), (0, []))
        return ((sureness, scan, scan_key) for scan, scan_key in found)


def _is_of_another_site(path: str, scan: SourceScan, mask_folders: Collection[Words]) -> bool:
    """siteB/1 is not the mask of 1 in the SOURCE siteA, if there are masks in a siteA too."""
    source = path_key(os.path.basename(scan.source))
    return any(name in mask_folders and name not in path_key(path) for name in source)


def _form(name: Words) -> Words:
    return tuple("0" if word.isdigit() else word for word in name)


def _location(scan: SourceScan) -> str:
    return location_of(scan.source, scan.path)


def _file_name(path: str) -> str:
    return bare(os.path.basename(path))


def _numbers(path: str) -> list[str]:
    return DIGITS.findall(_file_name(path))


def _splits(root: str, location: str) -> frozenset[str]:
    """train/1 is not the mask of test/1."""
    return named_folders(location.removeprefix(os.path.dirname(root))) & {TRAIN, VAL, TEST}


def _common_end(first: Key, second: Key) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
