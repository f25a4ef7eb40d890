"""One volume through the steps: measure each slice, and choose its box and the window."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.methods import ssfl
from ctprep.methods.bitmask import SLICES, Box, DarkMask
from ctprep.methods.gridding import one_box
from ctprep.methods.lungs import lung_box
from ctprep.methods.window import best_window, window_length
from ctprep.params import Params
from ctprep.volume import Volume

RULES = {"ssfl": ssfl.MinimumRule, "ssfl-mean": ssfl.MeanRule, "lungs": ssfl.MinimumRule}
# The side of the small copy of each slice that lungs are found in, and that quality is judged on.
LUNG_SIDE, QUALITY_SIDE = 128, 64


@dataclass(frozen=True)
class Measured:
    """What the steps found in a volume. The arrays have one row for each readable slice."""

    indices: np.ndarray  # into the volume
    shapes: np.ndarray  # rows, columns
    boxes: np.ndarray  # top, bottom, left, right; ends exclusive
    areas: np.ndarray
    window: tuple[int, int]
    small: np.ndarray  # uint8 (slices, side, side): small copies in the standard window
    lungs_found: bool | None  # None where the method does not look
    skipped: list[str]  # why each unreadable slice was left out


class _Slice(NamedTuple):
    number: int
    shape: tuple[int, ...]
    box: Box
    area: int


def measure(
    volume: Volume, params: Params, *, threads: int = 1, skip_bad_slices: bool = False
) -> Measured:
    """Load every slice of `volume`, and find its boxes, areas and window."""
    side = LUNG_SIDE if params.method == "lungs" else QUALITY_SIDE
    small = np.empty((len(volume.files), side, side), np.uint8)
    rule: Any = RULES[params.method](params.k, params.t)
    skipped: dict[int, str] = {}

    def skip(index: int, cause: str) -> None:
        if not skip_bad_slices:
            remedy = "replace the file, or pass --skip-bad-slices to store the rest"
            raise ScanError(f"{cause}; {remedy}") from None
        skipped[index] = cause

    for number, cause in enumerate(volume.unreadable, len(volume.files)):
        skip(number, cause)

    def measure_block(block: Sequence[int]) -> list[_Slice]:
        by_shape: list[tuple[DarkMask, list[int]]] = []
        for index in block:
            try:
                image = volume.load(index)
            except BadSliceError as error:
                skip(index, str(error))
                continue
            cv2.resize(image, (side, side), small[index])
            if not by_shape or by_shape[-1][0].shape != image.shape:
                by_shape.append((rule.new_mask(image.shape), []))
            rule.add(by_shape[-1][0], image)
            by_shape[-1][1].append(index)
        return [
            _Slice(index, mask.shape, box, area)
            for mask, indices in by_shape
            for index, box, area in zip(indices, *rule.measure(mask), strict=True)
        ]

    with mapper(threads) as map_blocks:
        count = len(volume.files)
        batches = blocks(range(count), min(SLICES, math.ceil(count / threads)))
        slices = [each for found in map_blocks(measure_block, batches) for each in found]
    if not slices:
        raise ScanError(f"no slice can be read; for example, {skipped[0]}")
    indices, shapes, boxes, areas = map(np.array, zip(*slices, strict=True))
    small = small[indices] if skipped else small
    whole = np.stack([0 * shapes, shapes], axis=2).reshape(-1, 4)
    length, lungs = window_length(len(areas), params.alpha), None
    if params.method != "lungs":
        window = best_window(areas, length)
        if params.spacing:  # the flags, `stats` and the report must see the box that is stored
            boxes = np.minimum(one_box(boxes, window), shapes.repeat(2, axis=1))
    elif lungs := lung_box(small, volume.shape[1] / volume.shape[0]):
        start, stop = lungs.window
        first, last = best_window(areas[start:stop], min(length, stop - start))
        window = (start + first, start + last)
        edges = np.array(lungs.box) * shapes.repeat(2, axis=1)
        boxes = np.where([True, False] * 2, np.floor(edges), np.ceil(edges)).astype(np.int64)
    else:
        boxes, window = whole, (0, len(areas))
    return Measured(
        indices,
        shapes,
        boxes if params.spatial else whole,
        areas,
        window,
        small,
        lungs is not None if params.method == "lungs" else None,
        [skipped[index] for index in sorted(skipped)],
    )


def blocks(indices: range, length: int) -> list[range]:
    return [indices[start : start + length] for start in range(0, len(indices), length)]


@contextmanager
def mapper(threads: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """An ordered `map` on exactly `threads` threads, with OpenCV adding none of its own."""
    with ExitStack() as stack:
        if (before := cv2.getNumThreads()) > 1:
            cv2.setNumThreads(1)
            stack.callback(cv2.setNumThreads, before)
        if threads == 1:
            yield map
        else:
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            yield pool.map
