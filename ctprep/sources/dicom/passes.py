"""Telling apart the passes of the scanner that share one series, such as two contrast phases."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import combinations, pairwise, permutations

import numpy as np

from ctprep.sources.dicom.order import SAME_POSITION_MM, are_one_pass, depths, is_lossy
from ctprep.sources.dicom.records import Slice, grouped
from ctprep.support.text import DIGITS, natural_key

Placed = list[tuple[int, Slice]]  # each slice with its level, counted from the head
Run = dict[int, Slice]  # by level

SHORTEST_PASS = 5


def passes(slices: list[Slice]) -> list[list[Slice]]:
    """Split passes that cover the same stretch of the body; join those that follow one another.

    Each is head first. A few stray images at levels that are taken already are in none.
    """
    slices = sorted(slices, key=lambda s: (s.header.phase, is_lossy(s), s.header.instance_number))
    placed = list(zip(_levels(slices), slices, strict=True))
    if len(by_level := dict(placed)) == len(slices):
        ordered = _head_first(by_level)
        steps = np.diff([each.header.instance_number for each in ordered])
        if (steps > 0).all() or (steps < 0).all():
            return [ordered]  # one pass, however its acquisitions are numbered

    kinds = grouped(placed, lambda pair: _reconstruction(pair[1]))
    if _are_repeats([*map(dict, kinds)], len(by_level)):
        return [found for kind in kinds for found in passes([each for _, each in kind])]

    phases: list[Run] = []
    for run in _runs([pair for kind in kinds for pair in kind]):
        phase_with_room = next((phase for phase in phases if not _overlap(run, phase)), None)
        if phase_with_room is None:
            phases.append(run)
        else:
            phase_with_room |= run | phase_with_room
    longest = max(phases, key=len)
    return [
        _head_first(phase)
        for phase in phases
        if phase is longest
        or len(phase) >= max(2, len(longest) / 4)
        or not phase.keys() <= longest.keys()
    ]


def may_be_mixed(found: list[list[Slice]]) -> bool:
    """Whether passes repeat each other's numbers, and nothing showed which slice is whose."""
    if len(found) < 2:
        return False
    is_numbered = len({each.header.instance_number for own in found for each in own}) > 1

    def claim(each: Slice) -> tuple[Hashable, Hashable]:
        header = each.header
        place = (header.instance_number, header.frame) if is_numbered else header.position
        return (header.phase, _reconstruction(each)), place

    paths = [{claim(each): each.path for each in own} for own in found]
    for (first, own), (second, other) in combinations(zip(found, paths, strict=True), 2):
        if {kind for kind, _ in own}.isdisjoint(kind for kind, _ in other):
            continue
        if len(own) + len(other) < 3 / 4 * (len(first) + len(second)):
            return True  # one pass has the same numbers twice
        tied = [(own[each], other[each]) for each in own.keys() & other.keys()]
        if len(tied) > min(len(first), len(second)) / 4 and not _are_named_apart(tied):
            return True
    return False


def _are_named_apart(pairs: list[tuple[str, str]]) -> bool:
    """In blocks, as 1 to 60 are from 61 to 120, or by a word, as `7_pre` is from `7_post`."""
    named = sorted((natural_key(path), side) for pair in pairs for side, path in enumerate(pair))
    changes = sum(one[1] != other[1] for one, other in pairwise(named))
    first, second = ({DIGITS.sub("", path) for path in side} for side in zip(*pairs, strict=True))
    return changes <= max(1, len(pairs) / 4) or (len(first) == len(second) == 1 and first != second)


def _reconstruction(each: Slice) -> Hashable:
    tags = each.tags
    return is_lossy(each), tags.number, tags.kernel, round(tags.thickness or 0, 2), tags.image_type


def _levels(slices: list[Slice]) -> list[int]:
    depth_of = depths(slices).tolist()
    distinct = sorted(set(depth_of), reverse=True)
    level_of = {distinct[0]: 0}
    for above, depth in pairwise(distinct):
        level_of[depth] = level_of[above] + (above - depth > SAME_POSITION_MM)
    return [level_of[depth] for depth in depth_of]


def _head_first(run: Run) -> list[Slice]:
    return [run[level] for level in sorted(run)]


def _runs(placed: Placed) -> list[Run]:
    """Sets of slices that belong to one pass each."""
    placed = sorted(placed, key=lambda pair: (pair[1].header.phase, is_lossy(pair[1])))
    sweeps = _sweeps(placed)
    if not _is_evenly_spaced(placed) and (runs := _repeated(sweeps) or _repeated_by_name(placed)):
        return runs
    return _acquisitions(_longest_first(placed, sweeps))


def _is_evenly_spaced(placed: Placed) -> bool:
    """Such slices are one pass for each acquisition, however they are numbered."""
    by_level = dict(placed)
    has_few_repeats = len(by_level) > 0.9 * len(placed)
    return has_few_repeats and are_one_pass([[each] for each in by_level.values()])


def _repeated_by_name(placed: Placed) -> list[Run]:
    """Where the numbers repeat, the order of the files may show the sweeps."""
    if len({each.header.instance_number for _, each in placed}) == len(placed):
        return []
    return _repeated(_sweeps(sorted(placed, key=lambda pair: natural_key(pair[1].path))))


def _longest_first(placed: Placed, sweeps: list[Run]) -> Placed:
    """A sweep that holds most of the slices takes its levels before any short pass does."""
    longest = max(sweeps, key=len)
    if 2 * len(longest) <= len(placed):
        return placed
    own = {(level, each.header.instance_number) for level, each in longest.items()}

    def order(pair: tuple[int, Slice]) -> tuple[tuple[int, ...], bool]:
        level, each = pair
        return each.header.phase, (level, each.header.instance_number) not in own

    return sorted(placed, key=order)


def _sweeps(placed: Placed) -> list[Run]:
    """The stretches in which the slices move one way along the body."""
    steps = [*np.diff([level for level, _ in placed]).tolist(), 0]
    sweeps = [dict(placed[:1])]
    for (level, each), (step, following) in zip(placed[1:], pairwise(steps), strict=True):
        so_far = level - step - next(iter(sweeps[-1]))
        starts_way_back = step * following < 0 and abs(step) > 2 * abs(following)
        if step == 0 or step * so_far < 0 or starts_way_back:
            sweeps.append({})
        sweeps[-1][level] = each
    return sweeps


def _repeated(sweeps: list[Run]) -> list[Run]:
    """The long sweeps and then each other slice, if those sweeps are the passes.

    It is empty where they are not, or where each pass has an acquisition of its own.
    """
    slices = [each for sweep in sweeps for each in sweep.values()]
    levels = len(set().union(*sweeps))
    long = [sweep for sweep in sweeps if _is_long(sweep, levels)]
    rest = [{level: s} for run in sweeps if not _is_long(run, levels) for level, s in run.items()]
    is_needed = len(long) != len({each.header.phase for each in slices})
    is_clear = _are_repeats(long, levels) and len(rest) <= len(slices) / 4
    return long + rest if is_needed and is_clear else []


def _acquisitions(placed: Placed) -> list[Run]:
    """Each acquisition's first images at every level, then its second ones, and so on."""
    runs: dict[Hashable, Run] = defaultdict(dict)
    taken: Counter[Hashable] = Counter()
    for level, each in placed:
        phase = each.header.phase
        runs[phase, taken[phase, level]][level] = each
        taken[phase, level] += 1
    return list(runs.values())


def _is_long(run: Run, levels: int) -> bool:
    return len(run) >= max(SHORTEST_PASS, levels / 4)


def _are_repeats(runs: list[Run], levels: int) -> bool:
    """Whether there are several, all long, and all mostly over the same stretch of the body."""
    are_long = len(runs) > 1 and all(_is_long(run, levels) for run in runs)
    return are_long and all(_overlap(a, b, share=1 / 2) for a, b in permutations(runs, 2))


def _overlap(run: Run, phase: Run, share: float = 1 / 4) -> bool:
    """A few shared slices at a seam are no second pass."""
    if len(run) == 1:
        return run.keys() <= phase.keys()
    low, high = min(phase), max(phase)
    return sum(low <= level <= high for level in run) > share * min(len(run), len(phase))
