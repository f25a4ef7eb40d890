"""Telling apart the passes of the scanner that share one series, such as two contrast phases."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import combinations, pairwise

import numpy as np

from ctprep.sources.dicom.order import SAME_POSITION_MM, are_one_pass, depths, is_lossy
from ctprep.sources.dicom.records import Slice, grouped

Run = dict[int, Slice]  # by level, counted from the head

SHORTEST_SWEEP = 5


def passes(slices: list[Slice]) -> list[list[Slice]]:
    """Split passes that cover the same stretch of the body; join those that follow one another.

    Each is head first. A few stray images at levels that are taken already are in none.
    """
    slices = _as_acquired(slices)
    levels = _levels(slices)
    if len(set(levels)) == len(slices):
        by_level = [each for _, each in sorted(zip(levels, slices, strict=True))]
        steps = np.diff([each.header.instance_number for each in by_level])
        if (steps > 0).all() or (steps < 0).all():
            return [by_level]  # one pass, however its acquisitions are numbered

    phases: list[Run] = []
    for run in _runs(slices, levels):
        phase_with_room = next((phase for phase in phases if not _overlap(run, phase)), None)
        if phase_with_room is None:
            phases.append(run)
        else:
            phase_with_room |= run | phase_with_room
    longest = max(phases, key=len)
    kept = [
        phase
        for phase in phases
        if phase is longest
        or len(phase) >= max(2, len(longest) / 4)
        or not phase.keys() <= longest.keys()
    ]
    return [[phase[level] for level in sorted(phase)] for phase in kept]


def may_be_shuffled(found: list[list[Slice]]) -> bool:
    """Whether only file names parted two of these passes, and those names follow no order."""

    def claim(each: Slice) -> Hashable:
        header = each.header
        return header.phase, _reconstruction(each), header.instance_number, header.position

    for first, second in pairwise(found):
        twins = {claim(each): each for each in second}
        tied = [(each, twins[claim(each)]) for each in first if claim(each) in twins]
        if len(tied) > len(first) / 4:
            own, other = ([(len(s.path), s.path) for s in side] for side in zip(*tied, strict=True))
            if max(own) > min(other) and sorted(own) not in (own, own[::-1]):
                return True
    return False


def _reconstruction(each: Slice) -> Hashable:
    tags = each.tags
    return is_lossy(each), tags.number, tags.kernel, tags.thickness, tags.image_type


def _as_acquired(slices: list[Slice]) -> list[Slice]:
    """By acquisition, then by reconstruction, then by number. Ties stay in their order."""
    slices = sorted(slices, key=lambda s: (s.header.phase, is_lossy(s), s.header.instance_number))
    rank = {kind: n for n, kind in enumerate(dict.fromkeys(map(_reconstruction, slices)))}
    return sorted(slices, key=lambda s: (s.header.phase, is_lossy(s), rank[_reconstruction(s)]))


def _levels(slices: list[Slice]) -> list[int]:
    depth_of = depths(slices).tolist()
    distinct = sorted(set(depth_of), reverse=True)
    level_of = {distinct[0]: 0}
    for above, depth in pairwise(distinct):
        level_of[depth] = level_of[above] + (above - depth > SAME_POSITION_MM)
    return [level_of[depth] for depth in depth_of]


def _runs(slices: list[Slice], levels: list[int]) -> list[Run]:
    """Sets of slices that surely belong to one pass."""
    kinds = grouped(zip(levels, slices, strict=True), lambda pair: _reconstruction(pair[1]))
    if not all(are_one_pass([[each] for _, each in kind]) for kind in kinds):
        return _repeated_sweeps(slices, levels) or _acquisitions(slices, levels)
    # Evenly spaced slices of one kind are one pass, however they are numbered.
    return [*map(dict, kinds)] if len(kinds) > 1 else _acquisitions(slices, levels)


def _repeated_sweeps(slices: list[Slice], levels: list[int]) -> list[Run]:
    """The passes, where the numbers go along one stretch several times; then each other slice.

    It is empty where they do not, or where each pass has an acquisition of its own.
    """
    sweeps: list[Run] = [{levels[0]: slices[0]}]
    for (before, level), each in zip(pairwise(levels), slices[1:], strict=True):
        start = next(iter(sweeps[-1]))
        if level == before or (level - before) * (before - start) < 0:
            sweeps.append({})
        sweeps[-1][level] = each
    fewest = max(SHORTEST_SWEEP, max(levels) / 4)
    long = [sweep for sweep in sweeps if len(sweep) >= fewest]
    rest = [{level: s} for sweep in sweeps if len(sweep) < fewest for level, s in sweep.items()]
    is_needed = len(long) > 1 and len(long) != len({each.header.phase for each in slices})
    are_passes = all(_overlap(a, b) and _overlap(b, a) for a, b in combinations(long, 2))
    return long + rest if is_needed and are_passes and len(rest) <= len(slices) / 4 else []


def _acquisitions(slices: list[Slice], levels: list[int]) -> list[Run]:
    """Each acquisition's first images at every level, then its second ones, and so on."""
    runs: dict[Hashable, Run] = defaultdict(dict)
    taken: Counter[Hashable] = Counter()
    for each, level in zip(slices, levels, strict=True):
        phase = each.header.phase
        runs[phase, taken[phase, level]][level] = each
        taken[phase, level] += 1
    return list(runs.values())


def _overlap(run: Run, phase: Run) -> bool:
    """A few shared slices at a seam are no second pass."""
    if len(run) == 1:
        return run.keys() <= phase.keys()
    low, high = min(phase), max(phase)
    return sum(low <= level <= high for level in run) > min(len(run), len(phase)) / 4
