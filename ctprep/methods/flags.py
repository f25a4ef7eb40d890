"""What one scan's pixels show to be wrong with it. A few small slices are enough to tell."""

from collections import Counter
from itertools import chain
from math import ceil

import numpy as np

from ctprep.methods.cavities import AIR, Cavities, find_cavities, tissue_level, usual_levels
from ctprep.methods.crop import QUALITY_SIDE, Measured
from ctprep.methods.lungs import LEAST_LUNG_SHARE, lung_share
from ctprep.methods.thumbnails import shrink
from ctprep.support.text import some_of
from ctprep.volume import Volume

FEWEST_SLICES = 10
SPREAD_SAMPLE, WINDOW_SAMPLE = 12, 5
MOST_LUNG_CUT = 0.05
# Medians in the standard window: air and lung, and fat and muscle.
USUAL_DARK, USUAL_BRIGHT = range(AIR // 2, 90), range(168, 216)
MOST_AIR = 45
# Detail down a picture against across it: above 0.6 in axial slices, even stretched ones, and
# less in reformats, whose rows come from thick slices.
SMEARED = 0.56


def flags_of(measured: Measured, volume: Volume) -> dict[str, str]:
    """Kind to detail, with what the reader found."""
    is_axial = volume.geometry is not None
    small = measured.small
    spread = shrink(small[_evenly(0, len(small), SPREAD_SAMPLE)], QUALITY_SIDE)
    levels = usual_levels(spread)
    level = tissue_level(*levels)
    flags = _appearance(spread, *levels, is_axial)

    rows = _evenly(*measured.window, WINDOW_SAMPLE)
    slices = [find_cavities(image, level) for image in shrink(small[rows], QUALITY_SIDE)]
    has_lung = measured.lungs_found
    if has_lung is None:
        others = (find_cavities(image, level) for image in spread)
        shares = map(lung_share, chain(slices, others))
        has_lung = any(share >= LEAST_LUNG_SHARE for share in shares)
    if not has_lung and flags.keys().isdisjoint(("pre-cropped", "masked", "non-axial")):
        flags["no-lung"] = "no lung was found"
    if (
        has_lung
        and "non-axial" not in flags
        and (cut := _lung_cut(slices, measured, rows)) > MOST_LUNG_CUT
    ):
        flags["box-cuts-lung"] = (
            f"about {cut:.0%} of the lung on the kept slices is outside the box"
        )
    if not is_axial and _is_shuffled(small):
        flags["out-of-order"] = "neighbouring slices are no more alike than distant ones"
    return flags | _bookkeeping(measured) | volume.flags


def _evenly(start: int, stop: int, count: int) -> list[int]:
    """The middles of `count` equal parts."""
    count = min(count, stop - start)
    return [start + (2 * part + 1) * (stop - start) // (2 * count) for part in range(count)]


def _appearance(slices: np.ndarray, dark: int, bright: int, is_axial: bool) -> dict[str, str]:
    lit = slices.max(axis=0) > 2
    if not lit.any():
        return {}
    airy = np.count_nonzero((slices > AIR) & (slices < 100)) / slices.size
    if (
        _background(slices) == 0
        and bright < 100
        and 0.005 < np.mean(slices > 2) < 0.2
        and airy > 0.003
    ):
        return {"masked": "everything but the lungs is black"}
    tissue = slices >= tissue_level(dark, bright)
    if not tissue.any():
        return {}
    # Without the black bars that make a picture square.
    (top, bottom), (left, right) = (np.flatnonzero(lit.any(axis=a))[[0, -1]] for a in (1, 0))
    framed, tissue = (each[:, top : bottom + 1, left : right + 1] for each in (slices, tissue))
    amounts = tissue.sum(axis=(1, 2))
    full = tissue[2 * amounts >= amounts.max()]
    widths, heights = full.mean(axis=2), full.mean(axis=1)
    # How much of the body's width reaches the top and bottom, and of its height each side.
    ends = np.median(widths[:, [0, -1]] / widths.max(axis=1, keepdims=True), axis=0)
    sides = np.median(heights[:, [0, -1]] / heights.max(axis=1, keepdims=True), axis=0)

    if not is_axial and _runs_lengthwise(framed, full, amounts, ends, sides):
        return {"non-axial": "the body runs off both ends of the slices, as in a coronal view"}
    flags = {}
    is_cropped = min(*ends, *sides) > 0.1 or np.sort([*ends, *sides])[1] > 0.5
    if is_cropped and full.mean() < 0.99:
        flags["pre-cropped"] = "the body reaches the edges of the slices"
    darkest = _percentile(framed[::3], 2)
    if bright in USUAL_BRIGHT and not is_cropped and _background(slices) == 0 and airy > 0.015:
        flags["masked"] = "the air around the body is black, as if masked or cut at −1000 HU"
    elif (
        dark not in USUAL_DARK or bright not in USUAL_BRIGHT or darkest > MOST_AIR + 15 * is_cropped
    ):
        flags["other-window"] = f"dark is near {dark} and tissue near {bright}, not 26–50 and 200"
    return flags


def _percentile(values: np.ndarray, percent: int) -> int:
    return int(np.searchsorted(np.cumsum(np.bincount(values.ravel())), values.size * percent / 100))


def _background(slices: np.ndarray) -> int:
    """Just inside the top of the field of view, where there is nearly always air."""
    side = slices.shape[1]
    return _percentile(slices[:, 2 : side // 10, 2 * side // 5 : 3 * side // 5], 70)


def _runs_lengthwise(
    slices: np.ndarray, full: np.ndarray, amounts: np.ndarray, ends: np.ndarray, sides: np.ndarray
) -> bool:
    """An axial trunk is an island in its slice, while a reformat's runs off two opposite edges.

    So does one cropped to the lungs, which is why that alone is not enough.
    """
    # Whole coronal and sagittal stacks start or end outside the body.
    passes_through = amounts[[0, -1]].min() < 0.1 * amounts.max()
    if ends.min() <= 0.15 or ends.max() <= 0.6:
        lies_on_its_side = sides.min() > 0.15 and sides.max() > 0.6
        return bool(
            lies_on_its_side and passes_through and amounts[[0, -1]].max() < amounts.max() / 2
        )
    if passes_through or sides.min() < 0.3:
        return True
    down, across = (np.abs(np.diff(slices.astype(np.int16), 2, axis)).sum() for axis in (1, 2))
    columns = full.shape[2]
    has_lung = (full[:, :, columns // 6 : -columns // 6].mean(axis=2) < 0.75).any(axis=0)
    abdomen = has_lung[::-1].argmax() / len(has_lung)  # the rows below all lung
    return bool(down < SMEARED * across or abdomen > 0.25)


def _is_shuffled(small: np.ndarray) -> bool:
    if len(small) < 3 * FEWEST_SLICES:
        return False  # so few may truly lie far apart
    rows = np.array(_evenly(0, len(small) - 1, 2 * FEWEST_SLICES))
    here, near, far = (
        small[each, ::4, ::4].astype(np.int16) for each in (rows, rows + 1, rows - len(small) // 2)
    )
    return bool(np.abs(here - near).sum() > 0.7 * np.abs(here - far).sum())


def _lung_cut(slices: list[Cavities], measured: Measured, rows: list[int]) -> float:
    total = inside = 0.0
    scaled = measured.boxes[rows] / measured.shapes[rows].repeat(2, axis=1) * QUALITY_SIDE
    for cavities, box in zip(slices, scaled.tolist(), strict=True):
        if lung_share(cavities) >= LEAST_LUNG_SHARE:
            top, bottom, left, right = box
            lung = (cavities.areas > 0).take(cavities.labels)
            total += np.count_nonzero(lung)
            inside += np.count_nonzero(lung[int(top) : ceil(bottom), int(left) : ceil(right)])
    return 1 - inside / total if total else 0.0


def _bookkeeping(measured: Measured) -> dict[str, str]:
    flags = {}
    count = len(measured.areas)
    if count < FEWEST_SLICES:
        flags["few-slices"] = f"it has only {count}"
    if (measured.shapes != measured.shapes[0]).any():
        sizes = sorted({f"{columns} × {rows}" for rows, columns in measured.shapes.tolist()})
        flags["mixed-sizes"] = f"its slices are {some_of(sizes)}"
    pictures = [small.tobytes() for small in measured.small[:, ::2]]
    repeats = sum(
        n - 1 for picture, n in Counter(pictures).items() if n > 1 and len(set(picture)) > 8
    )
    if repeats:
        flags["repeated-slices"] = f"{repeats} of its slices repeat another"
    if measured.skipped:
        flags["skipped-slices"] = f"{len(measured.skipped)} could not be read"
    return flags
