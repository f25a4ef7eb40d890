"""What the names of a folder's pictures show: which are slices, their order, and whether they
can all belong to one scan."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ctprep.support.text import DIGITS, natural_key

Numbers = tuple[float, ...]

# Fewer pictures than this make no series of their own.
FEWEST_IN_SERIES = 3
SHORTEST_TIME = 10_000  # as hhmmss. A clock in the names repeats, though the scan is one

_MINUS = r"(?:(?<![^\W_])-)"  # after a letter or a digit, a dash only separates
_POSITION = re.compile(rf"({_MINUS}?\d+(?:\.\d+)?)")
_DECIMAL = re.compile(r"(?<![\d.])(\d+)\.\d+(?![.\d])")
_NEGATIVE = re.compile(rf"{_MINUS}\d")
_COPY = re.compile(r"(?i)^copy of |( ?\(\d+\)|[-_ ]+copy( ?\(?\d+\)?)?)(?=\.\w+$)")
_NOT_A_SLICE = re.compile(
    r"(?i)preview|thumb|fig|mask|seg|label|overlay|scout|locali[sz]er|topo|montage|screen|dose|copy"
)
_PATIENT_NUMBER = re.compile(r"(?i)(.*[\W_])?(patient|case|subject|person)[\W_]*(id)?[\W_]*\d+\W*")


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def _counts(stems: Sequence[str]) -> list[int]:
    """The final numbers of names that differ in nothing else, and otherwise none. A dataset has
    millions of such names, and they need no closer look."""
    prefix = os.path.commonprefix(stems).rstrip("0123456789")  # noqa: RUF071 (no paths)
    ends = [each[len(prefix) :] for each in stems]
    return [*map(int, ends)] if all(map(str.isdecimal, ends)) and not prefix.endswith(".") else []


def copies_among(names: Sequence[str]) -> dict[str, str]:
    """The names that a file manager gives to copies, such as `5 (1).png`, with their originals."""
    present = set(names)
    originals = {name: _COPY.sub("", name) for name in names if "(" in name or "opy" in name}
    copies = {
        name: first for name, first in originals.items() if first != name and first in present
    }
    # `im (1).png` to `im (99).png` beside `im.png` are a series, and not copies of one picture.
    is_series = len(set(copies.values())) == 1 and 2 * len(copies) > len(names)
    return {} if is_series else copies


def _number_pattern(stems: Sequence[str]) -> re.Pattern[str]:
    """Numbers have decimals and signs only where the names are positions, as in `z_-3.75`.
    In `2.1` to `2.120` the dot only separates, and so does the dash in `im_-1` to `im_-120`."""
    text = "/".join(stems)
    wholes = _DECIMAL.findall(text) if "." in text else []
    if 3 * len(wholes) >= len(stems):
        last = sorted(float(_POSITION.findall(each)[-1]) for each in stems if DIGITS.search(each))
        steps = {round(b - a, 6) for a, b in pairwise(last)}
        if len(set(wholes)) > 1 or (len(steps) == 1 and 0 not in steps):
            return _POSITION
    signed = len(_NEGATIVE.findall(text)) if "-" in text else 0
    return _POSITION if 0 < signed < len(stems) else DIGITS


def _numbers(stems: Sequence[str]) -> list[Numbers]:
    pattern = _number_pattern(stems)
    kind = int if pattern is DIGITS else float
    return [tuple(map(kind, pattern.findall(each))) for each in stems]


def slices_among(names: Sequence[str]) -> list[str]:
    """Leave out the pictures that are not named like the rest, such as `preview.png`."""
    stems = [*map(stem, names)]
    if _counts(stems):
        return list(names)
    number = _number_pattern(stems)
    by_form = defaultdict(list)
    for name, each in zip(names, stems, strict=True):
        by_form[number.sub("/", each).casefold()].append(name)
    usual = max(by_form, key=lambda form: len(by_form[form]))
    if "/" in usual and 3 * len(by_form[usual]) > 2 * len(names):
        # A second series that is named in the same way may be another patient, and is no stray.
        return [
            name
            for form, series in by_form.items()
            if form == usual or (len(series) >= FEWEST_IN_SERIES and _is_like(form, usual))
            for name in series
        ]
    numbered = [name for form, series in by_form.items() if "/" in form for name in series]
    return numbered if 2 * len(numbered) >= len(names) else list(names)


def _is_like(form: str, usual: str) -> bool:
    has_words = all(any(map(str.isalpha, each)) for each in (form, usual))
    return has_words and "/" in form and not _NOT_A_SLICE.search(form)


def in_order(stems: Sequence[str]) -> list[int]:
    """The indices that sort `stems` by their numbers."""
    if counts := _counts(stems):
        return sorted(range(len(stems)), key=counts.__getitem__)
    if _number_pattern(stems) is DIGITS:
        return sorted(range(len(stems)), key=lambda i: natural_key(stems[i]))
    return sorted(range(len(stems)), key=_numbers(stems).__getitem__)


def are_natural(stems: Sequence[str]) -> bool:
    """Whether `stems` are in natural order."""
    keys: list = _counts(stems) or [*map(natural_key, stems)]
    return keys == sorted(keys)


def why_not_one_scan(names: Sequence[str], stems: Sequence[str]) -> str | None:
    """What shows that `names` are not the slices of one scan. `stems` hold their numbers, and
    both are in order."""
    if len(set(_counts(stems))) == len(stems):
        return None
    numbers, pattern = _numbers(stems), _number_pattern(stems)
    seen: dict[Numbers, int] = {}
    for i, each in enumerate(numbers):
        if each and seen.setdefault(each, i) != i:
            return f"{names[i]} has the same number as {names[seen[each]]}"
    starts = {pattern.split(stems[i].casefold(), 1)[0]: names[i] for i in seen.values()}
    if not seen and len(names) >= FEWEST_IN_SERIES:  # `aa`, `ab`, `ac` are in order too
        starts = {str(len(each)): name for name, each in zip(names, stems, strict=True)}
    if len(starts) > 1:
        first, second, *_ = starts.values()
        return f"{first} and {second} are not named alike"
    return None


def why_maybe_several(names: Sequence[str], stems: Sequence[str]) -> str | None:
    """A weaker sign than those of `why_not_one_scan`: a second number that changes in the names."""
    if _counts(stems) or not all(numbers := _numbers(stems)):
        return None
    second = _second_scan(numbers)
    return f"{names[0]} and {names[second]} differ in more than a slice number" if second else None


def are_one_series(names: Sequence[str]) -> bool:
    """Whether `names` differ only in a final number, and no number is there twice."""
    return len(set(_counts([*map(stem, names)]))) == len(names)


def _varying(numbers: Sequence[Numbers]) -> list[Numbers]:
    """The places in the names at which the number changes, each with all its values."""
    return [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]


def _second_scan(numbers: Sequence[Numbers]) -> int | None:
    """Where a second scan begins, if one number counts scans and a later one counts slices."""
    columns = _varying(numbers)
    if len(columns) < 2:
        return None
    first, *others = columns
    if len(set(first)) < len(first):
        counts_on = any(len(set(column)) == len(column) for column in others)
        is_one_scan = counts_on and first[0] >= SHORTEST_TIME
    else:
        in_step = all(sorted(column) in ([*column], [*column[::-1]]) for column in others)
        is_one_scan = in_step or first[-1] - first[0] < 2 * len(first)
    return None if is_one_scan else next(i for i, n in enumerate(first) if n != first[0])


def are_patients(names: Sequence[str]) -> bool:
    """Whether the names are `patient_1.png`, `Normal case (2).png` and the like."""
    return len(names) > 1 and all(_PATIENT_NUMBER.fullmatch(stem(name)) for name in names)


def gaps_in_numbering(names: Sequence[str]) -> list[int]:
    """The slices after which some numbers are missing. `names` are in order."""
    numbers = _numbers([*map(stem, names)])
    columns = _varying(numbers)
    if len(columns) != 1:
        return []
    steps = [b - a for a, b in pairwise(columns[0])]
    usual = Counter(steps).most_common(1)[0][0]
    most = usual if isinstance(usual, int) else 1.5 * usual  # positions are rounded
    return [i for i, step in enumerate(steps) if step > most]
