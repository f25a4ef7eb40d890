"""Sorting a source's pictures into scans: one a folder, one a picture, or as a layout states."""

import os
import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ctprep.sources import slice_names
from ctprep.sources.folder import File
from ctprep.sources.images import Pictures
from ctprep.sources.layout import DRIVE_PART, Fit, Layout
from ctprep.sources.layout_fit import MISFITS, fit_stack_folder
from ctprep.sources.layout_suggestions import file_layout
from ctprep.sources.scan import Skipped, SourceScan, fingerprint
from ctprep.sources.slice_names import stem
from ctprep.support.text import counted, natural_key
from ctprep.support.vocabulary import common_class, has_number, plain_class

STRAY_PICTURES = "pictures that are not part of a stack"
COPIES = "pictures named as copies of a slice"

# `part2.zip`, and `set-002.zip` where it holds a folder called `set`.
_NUMBERED_PART = re.compile(
    r"(?i)(?<![a-z])part[-_ ]?\d+\.zip(?=/)|(?:^|(?<=/))([^/]+)[-_ .]\d+\.zip(?=/\1/)"
)


def find_stacks(
    source: str, folders: Sequence[Pictures], layout: Layout | None, single_images: bool
) -> Iterator[SourceScan | Skipped]:
    if single_images:
        for pictures in folders:
            for file in pictures.files():
                yield _scan(source, pictures.path(file.name), Pictures.of(pictures.folder, [file]))
        return
    class_folders = _class_folders([pictures.folder.path for pictures in folders])
    for pictures in _marked_parts([*_joined_parts(folders)]):
        path = pictures.folder.path
        by_name = layout if layout and not fit_stack_folder(layout, path) else None
        folder = _FolderOfPictures(source, pictures, layout, is_class_folder=path in class_folders)
        yield from folder.scans(by_name)


def _doubt(pictures: Pictures, is_class_folder: bool) -> str | None:
    """Why pictures that are numbered like slices may still be unrelated."""
    names, folder_name = pictures.names, posixpath.basename(pictures.folder.path)
    if is_class_folder:
        count = counted(len(names), "picture")
        return f"this class folder directly holds {count}, which may be of different patients"
    if slice_names.are_patients(names) and not has_number(folder_name):
        return f"{names[0]} and {names[1]} are named as different patients"
    return None


def _class_folders(paths: Sequence[str]) -> set[str]:
    """Those named as a class. With a number, as in `covid_3`, the name may be a scan's."""
    names = {path: posixpath.basename(path) for path in paths}
    names = {path: name for path, name in names.items() if not has_number(name)}
    known = {path for path, name in names.items() if plain_class(name)}
    likely = known | {path for path, name in names.items() if common_class(name)}
    # Two classes side by side show that their level holds classes, whatever the others are called.
    classes_in = Counter(map(posixpath.dirname, likely))
    return known | {path for path in names if classes_in[posixpath.dirname(path)] > 1}


def _joined_parts(folders: Sequence[Pictures]) -> Iterator[Pictures]:
    """A folder whose files are spread over the parts of a download is one folder."""
    parts_of = defaultdict(list)
    for pictures in folders:
        names = _NUMBERED_PART.sub(r"\1\0", f"{pictures.folder.path}/").split("/")
        parts_of[tuple(DRIVE_PART.sub("\0", name) for name in names)].append(pictures)
    for parts in parts_of.values():
        if len(parts) == 1 or len({n for p in parts for n in p.names}) < sum(
            len(part.names) for part in parts
        ):
            yield from parts  # where names repeat, each part holds a scan of its own
            continue
        first, *others = sorted(parts, key=lambda part: natural_key(part.folder.path))
        joined = Pictures.of(first.folder, sorted(file for part in parts for file in part.files()))
        yield replace(joined, elsewhere={name: p.folder for p in others for name in p.names})


def _marked_parts(folders: Sequence[Pictures]) -> Iterator[Pictures]:
    """Zips with unrelated names may hold one scan or several, so their folders are only marked."""
    namesakes = defaultdict(list)
    for pictures in folders:
        if pictures.folder.inside:
            namesakes[pictures.folder.inside].append(pictures.names)
    in_parts = {
        inside
        for inside, parts in namesakes.items()
        if len(parts) > 1 and slice_names.are_one_series([n for part in parts for n in part])
    }
    for pictures in folders:
        yield replace(pictures, is_part=True) if pictures.folder.inside in in_parts else pictures


def _scan(source: str, path: str, pictures: Pictures, problem: str | None = None) -> SourceScan:
    files = fingerprint(pictures.files())
    name = path or os.path.basename(source)
    return SourceScan(name, source, path, "images", len(pictures.names), files, pictures, problem)


class _FolderOfPictures:
    def __init__(
        self, source: str, pictures: Pictures, layout: Layout | None, *, is_class_folder: bool
    ) -> None:
        self._source, self._pictures = source, pictures
        # What the user states beats a doubt, but not two pictures with one number.
        scans_are_stated = layout is not None and not {"scan", "slice"}.isdisjoint(layout.fields)
        self._doubt = None if scans_are_stated else _doubt(pictures, is_class_folder)
        self._is_one_scan = (
            layout is not None and layout.takes_any_file and "slice" in layout.fields
        )
        self._files: dict[str, File] = {file.name: file for file in pictures.files()}
        self._copies: dict[str, list[str]] = defaultdict(list)  # by their original

    def scans(self, layout: Layout | None) -> Iterator[SourceScan | Skipped]:
        """One scan, or with `layout` as many as it finds in the file names."""
        copies = slice_names.copies_among(self._pictures.names)
        for copy, original in copies.items():
            self._copies[original].append(copy)
        names = [name for name in self._files if name not in copies]
        yield from self._skipped(COPIES, list(copies))
        folder = self._pictures.folder.path
        fits = {}
        if layout:
            fits = {name: fit for name in names if (fit := layout.fit_file(folder, name))}
            yield from self._skipped(MISFITS, [name for name in names if name not in fits])
            names = list(fits)
        if layout and not layout.takes_any_file:
            yield from self._as_stated(layout, fits)
        elif names:
            slices = slice_names.slices_among(names)
            yield from self._skipped(STRAY_PICTURES, list(set(names) - set(slices)))
            yield self._stack(folder, slices, [*map(stem, slices)])

    def _skipped(self, reason: str, names: list[str]) -> Iterator[Skipped]:
        if names:
            yield Skipped(reason, self._pictures.path(min(names)), len(names))

    def _as_stated(self, layout: Layout, fits: dict[str, Fit]) -> Iterator[SourceScan]:
        folder, stacks = self._pictures.folder, defaultdict(list)
        for name, fit in fits.items():
            stacks[tuple(v for field, v in fit.fields.items() if field != "slice")].append(name)
        taken: set[str] = set()
        for names in stacks.values():
            fit = fits[names[0]]
            own_name = names[0] if layout.one_file_a_scan else fit.file_prefix
            path = folder.below(own_name) if own_name else folder.path
            path += f"#{len(taken)}" * (path in taken)
            taken.add(path)
            scan = self._stack(path, names, [fits[n].fields.get("slice", stem(n)) for n in names])
            value = fit.fields.get("scan", "")
            if own_name and value in own_name and value not in ("", own_name, stem(names[0])):
                scan = replace(scan, path=f"{path}/{value}")  # so that a table may name either
            yield scan

    def _stack(self, path: str, names: list[str], numbers: list[str]) -> SourceScan:
        """The scan of `names`, in the order of the `numbers` that are written in them."""
        order = slice_names.in_order(numbers)
        names, numbers = [names[i] for i in order], [numbers[i] for i in order]
        elsewhere = self._pictures.elsewhere
        copies = [
            (self._files[copy], name) for name in names for copy in self._copies.get(name, ())
        ]
        used = [*names, *(copy.name for copy, _ in copies)] if elsewhere else []
        pictures = replace(
            Pictures.of(self._pictures.folder, [self._files[name] for name in names]),
            elsewhere={name: elsewhere[name] for name in used if name in elsewhere},
            copies=tuple(copies),
            is_part=self._pictures.is_part and len(names) + len(copies) == len(self._files),
        )
        scan = _scan(self._source, path, pictures, self._problem(names, numbers))
        if not slice_names.are_natural([*map(stem, names)]):
            # The same files in another order are other pixels.
            scan = replace(scan, fingerprint=fingerprint(enumerate(pictures.files())))
        return scan

    def _problem(self, names: list[str], numbers: list[str]) -> str | None:
        sign = slice_names.why_not_one_scan(names, numbers)
        if sign is None and not self._is_one_scan:
            sign = slice_names.why_maybe_several(names, numbers)
        cause = f"{sign}, so these pictures do not seem to be one scan" if sign else self._doubt
        if cause is None:
            return None
        if sign and (layout := self._working_layout):
            cause += f". To sort them into scans by name, use --layout {shlex.quote(layout)}"
        return (
            f"{cause}. If each picture is a scan, pass --single-images; otherwise give each scan "
            "a folder of its own"
        )

    @cached_property
    def _working_layout(self) -> str | None:
        copies = {copy for names in self._copies.values() for copy in names}
        return file_layout([name for name in self._files if name not in copies])
