"""--layout: a pattern such as `{split}/{label}/{scan}` that says what each part of a path means."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.support.vocabulary import without_zip

EXTENSION = re.compile(r"(?i)\.(jpe?g|png|tiff?|bmp|nii(\.gz)?|mh[ad]|nrrd|nhdr|dcm|dicom|ima)$")
# Google Drive hands out a large folder as NAME-20240101T000000Z-001.zip, -002.zip and so on.
DRIVE_PART = re.compile(r"(?i)-\d{8}T\d{6}Z(-\d+)+(\.zip)?$")
KNOWN_FIELDS = ("split", "label", "patient", "centre", "scan", "slice")

_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|\*)")
_NUMBER = r"\d+(?:\.\d+)?"


class LayoutError(CtprepError):
    """The layout is malformed."""


class Fit(NamedTuple):
    """What a layout says of one path."""

    fields: dict[str, str]
    levels: list[str]  # of the path, with "" for each one that a field or a * stands for
    levels_below: int  # how many levels lie below the layout's last
    file_prefix: str  # what the file names of this scan share, where they hold its fields
    is_of_file: bool = False  # whether the path is that of one slice


@lru_cache(maxsize=1024)
def unpacked_name(name: str) -> str:
    """The name of the folder that a zip, or one part of a download, stands for."""
    return without_zip(DRIVE_PART.sub("", name))


@lru_cache(maxsize=1024)
def _readings(folder: str) -> list[tuple[str, ...]]:
    """The levels of `folder`. A zip counts as a folder, or as no level at all."""
    names = folder.split("/") if folder else []
    plain = [*map(unpacked_name, names)]
    if plain == names:
        return [tuple(names)]
    zips = {i for i, name in enumerate(names) if name != plain[i]}
    doubled = {i for i in zips if plain[i + 1 : i + 2] == [plain[i]]}  # covid.zip/covid/
    readings = (
        tuple(name for i, name in enumerate(plain) if i not in left_out)
        for left_out in (doubled, (), zips)
    )
    return list(dict.fromkeys(readings))


def levels_of(folder: str) -> tuple[str, ...]:
    return _readings(folder)[0]


def _field_name(placeholder: str) -> str:
    name = placeholder[1:-1].strip()
    known = name.lower().replace("center", "centre")
    return known if known in KNOWN_FIELDS else name


class Layout:
    def __init__(self, text: str) -> None:
        names = text.strip().replace("\\", "/").split("/")
        self._levels = [without_zip(name) for name in names if name not in ("", ".")]
        parts = _PLACEHOLDER.split("/".join(self._levels))
        self.fields = list(dict.fromkeys(_field_name(p) for p in parts[1::2] if p != "*"))
        self._check(parts)
        last = self._levels[-1]
        self._has_extension = bool(EXTENSION.search(last))
        self.names_files = self._has_extension or "slice" in self.fields
        self._may_name_files = self.names_files or ("scan" in self.fields and last.endswith("*"))
        in_last = [p if p == "*" else _field_name(p) for p in _PLACEHOLDER.findall(last)]
        self._file_fields = [name for name in in_last if name not in ("*", "slice")]
        self._fields_come_first = in_last[: len(self._file_fields)] == self._file_fields
        self.one_file_a_scan = self._has_extension and in_last == self._file_fields
        self.takes_any_file = EXTENSION.sub("", last).lower() in ("{slice}", "*")
        self._pattern = re.compile("".join(self._expressions(parts)), re.IGNORECASE)

    def _check(self, parts: list[str]) -> None:
        if any("{" in text or "}" in text for text in parts[::2]):
            raise LayoutError("has a brace without its partner")
        if not self.fields:
            raise LayoutError("has no field in braces, such as {label}")
        for name in self.fields:
            if not re.fullmatch(r"\w[\w -]*", name):
                raise LayoutError(f"has the field {{{name}}}, whose name is not a plain word")
        for first, between, second in zip(parts[1::2], parts[2::2], parts[3::2], strict=False):
            if not between and _field_name(second) != "slice":
                raise LayoutError(f"has nothing between {first} and {second} to tell them apart")
        if "{slice}" in "/".join(self._levels[:-1]).lower():
            raise LayoutError("has {slice} in a folder's name, but it belongs in the file's")

    def _expressions(self, parts: list[str]) -> Iterator[str]:
        seen = set()
        for i, part in enumerate(parts):
            if i % 2 == 0:
                yield re.escape(part)
            elif part == "*":
                yield "[^/]*?"
            else:
                name = _field_name(part)
                group = f"field{self.fields.index(name)}"
                follows_field = i > 1 and not parts[i - 1]
                value = self._value(name, follows_field)
                yield f"(?P={group})" if name in seen else f"(?P<{group}>{value})"
                seen.add(name)

    def _value(self, field: str, follows_field: bool) -> str:
        if field == "label":  # the separator may be part of a label
            return r"(?:non[-_ ])?(?:covid[-_ ]19|[^/]+?)"
        if field != "slice" or self.takes_any_file:
            return "[^/]+?"
        return _NUMBER if follows_field else f"(?:-|[a-z]*){_NUMBER}"

    def fit_file(self, folder: str, name: str) -> Fit | None:
        """For a file that is one slice of a scan. A layout of one level applies in any folder."""
        fit = self.fit(folder, name, deeper=False) if self._may_name_files else None
        return fit._replace(is_of_file=True) if fit else None

    def fit(self, folder: str, name: str | None = None, *, deeper: bool = True) -> Fit | None:
        """For a folder, or the file `name` in it. With `deeper`, it may lie below the layout."""
        file = [] if name is None else [name if self._has_extension else EXTENSION.sub("", name)]
        depth = len(self._levels)
        readings = [[*levels, *file] for levels in _readings(folder)]
        if self.names_files and depth == 1:
            return self._fit(readings[0], len(readings[0]) - 1) if file else None
        exact = [levels for levels in readings if len(levels) == depth]
        longer = [levels for levels in readings if len(levels) > depth and not self.names_files]
        candidates = exact + longer if deeper else exact
        return next(filter(None, (self._fit(levels, 0) for levels in candidates)), None)

    def _fit(self, levels: list[str], start: int) -> Fit | None:
        stop = start + len(self._levels)
        match = self._pattern.fullmatch("/".join(levels[start:stop]))
        if match is None:
            return None
        fields = dict(zip(self.fields, match.groups(), strict=True))
        literal = ["" if _PLACEHOLDER.search(level) else level for level in self._levels]
        prefix = "_".join(fields[name] for name in self._file_fields)
        if self._file_fields and self._fields_come_first:
            end = match.end(self.fields.index(self._file_fields[-1]) + 1)
            if end > (name_start := match.string.rfind("/") + 1):  # else it repeats a folder's
                prefix = match.string[name_start:end]
        unstated = [*levels[:start], *literal, *levels[stop:]]
        return Fit(fields, unstated, len(levels) - stop, prefix.strip("-_ .") or prefix)
