"""Layouts that would work on a user's own paths, for messages. They are never applied unasked."""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from ctprep.sources.images import Pictures
from ctprep.sources.layout import EXTENSION, Layout, LayoutError, levels_of
from ctprep.sources.layout_fit import first_file, is_one_file
from ctprep.sources.scan import SourceScan
from ctprep.support.text import DIGITS
from ctprep.support.vocabulary import class_in, common_class, split_in

MOST_CLASSES = 12
_LIKE_AN_ID = re.compile(
    r"(?i)\d{3}|(?<!\d)0\d|(patient|case|subj|stud|scan|\bp|\bs)[a-z]*[\W_]*\d"
)
_CENTRE = re.compile(r"(?i)cent(er|re)|hospital|site|clinic|source")


def scan_levels(scan: SourceScan) -> tuple[str, ...]:
    """The folders above a scan, and then its own folder or file."""
    if not is_one_file(scan):
        return levels_of(scan.path)
    folder, name = posixpath.split(scan.path)
    return (*levels_of(folder), name)


def names_by_level(paths: Sequence[tuple[str, ...]]) -> list[list[str]]:
    """The distinct names at each level of `paths`, which are all of one depth."""
    return [sorted(set(names)) for names in zip(*paths, strict=True)]


def usual_depth(paths: Sequence[tuple[str, ...]]) -> int:
    return Counter(map(len, paths)).most_common(1)[0][0]


def folder_layout(levels: Sequence[list[str]]) -> str:
    """A guess at what the levels mean. The last is the scan."""
    parts = ["*"] * (len(levels) - 1)

    def choose(field: str, suits: Callable[[list[str]], object], depths: Sequence[int]) -> None:
        free = [depth for depth in depths if parts[depth] == "*" and suits(levels[depth])]
        if free and field not in parts:
            parts[free[0]] = field

    def are_categories(names: list[str]) -> bool:
        like_ids = any(_LIKE_AN_ID.search(name) or split_in(name) for name in names)
        return 1 < len(names) <= MOST_CLASSES and not like_ids

    def are_words(names: list[str]) -> bool:
        return are_categories(names) and not re.search(r"\d", "".join(names))

    def hold_a_class(names: list[str]) -> bool:
        is_class = any(class_in(name) or common_class(name) for name in names)
        is_root = len(names) == 1 and (found := class_in(names[0])) and found.other_words
        return is_class and not is_root and len(names) <= MOST_CLASSES

    downwards = range(len(parts))
    choose("{label}", lambda names: hold_a_class(names) and not are_ids(names), downwards[::-1])
    choose(
        "{split}", lambda names: len(names) <= MOST_CLASSES and any(map(split_in, names)), downwards
    )
    choose("{centre}", lambda names: len(names) > 1 and all(map(_CENTRE.search, names)), downwards)
    choose("{label}", are_words, downwards[::-1])
    choose("{label}", are_categories, downwards)
    if "{label}" in parts:
        choose("{split}", are_words, range(parts.index("{label}")))
    last_field = max((depth for depth in downwards if parts[depth] != "*"), default=-1)
    choose("{patient}", lambda names: len(names) > 1, downwards[last_field + 1 :])
    return "/".join([*parts, "{scan}"])


def are_ids(names: list[str]) -> bool:
    return all(map(_LIKE_AN_ID.search, names))


def file_layout(names: Sequence[str]) -> str | None:
    """A layout that sorts all of one folder's pictures into stacks, if there is one."""
    names = [name for name in names if DIGITS.search(name)] or names  # without `preview.png`
    for text in _file_layouts(names):
        try:
            layout = Layout(text)
        except LayoutError:
            continue
        stacks = defaultdict(set)
        for name in names:
            if (fit := layout.fit_file("", name)) is None:
                break
            stacks[fit.file_prefix].add(fit.fields["slice"])
        else:
            lengths = [*map(len, stacks.values())]
            # Unrelated pictures also fall into a few short runs by chance, but many stay alone.
            if sum(lengths) == len(names) and 1 < len(lengths) >= 4 * lengths.count(1):
                return text
    return None


def _file_layouts(names: Sequence[str]) -> Iterator[str]:
    """The candidates, the most telling first."""
    stem, _, extension = names[0].rpartition(".")
    end = f".{extension}" if all(name.endswith(f".{extension}") for name in names) else ""
    firsts = {name.partition("_")[0] for name in names}
    if len(firsts) > 1 and all(class_in(first) or common_class(first) for first in firsts):
        yield f"{{label}}_{{patient}}_{{scan}}_{{slice}}{end}"
        yield f"{{label}}_{{scan}}_{{slice}}{end}"
    if last := re.search(r"(?i)([-_ (]+)([a-z]+[-_ ]?)?\d+(\.\d+)?(\D*)$", stem):
        yield f"{{scan}}{last[1]}{last[2] or ''}{{slice}}{last[4]}{end}"
    for separator in ("_", "-", ""):
        yield f"{{scan}}{separator}{{slice}}{end}"
    yield f"{{slice}}_{{scan}}{end}"


def working_example(scans: Sequence[SourceScan]) -> str:
    """A real path of the source, and a layout that fits it."""
    if not scans:
        return "An example is '{split}/{label}/{scan}'"
    paths = [*map(scan_levels, scans)]
    depth = usual_depth(paths)
    scan = next(scan for scan, path in zip(scans, paths, strict=True) if len(path) == depth)
    levels, layout = names_by_level([path for path in paths if len(path) == depth]), None
    if scan.problem and isinstance(scan.reader, Pictures):
        layout = file_layout(scan.reader.names)
        if layout is None:  # calling this folder a scan would mix its patients
            layout = shlex.quote(folder_layout([*levels, list(scan.reader.names)]))
            return (
                f"If each picture, such as {first_file(scan)}, is a scan, try --single-images "
                f"--layout {layout}"
            )
    if layout is None and depth:
        layout = folder_layout(levels)
    if layout is None:
        extension = EXTENSION.search(first_file(scan))
        layout = "{slice}" + (extension[0] if extension else "")
    return f"For paths such as {first_file(scan)}, try --layout {shlex.quote(layout)}"
