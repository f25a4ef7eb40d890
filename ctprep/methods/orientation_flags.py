"""The flags `orientation` and `non-axial`, with the --orientation that mends the scan."""

from typing import NamedTuple

import cv2
import numpy as np

from ctprep.methods import posture
from ctprep.methods.crop import QUALITY_SIDE
from ctprep.methods.plane import long_axis
from ctprep.methods.sample import SAMPLE_SIZE, Sample, evenly

OPPOSITE = str.maketrans("IPLSAR", "SARIPL")
# The scores that it takes to choose a code, to raise a flag, and to doubt valid headers.
LIKELY, SURE, VERY_SURE = 0.15, 0.3, 0.6
LEAST_LEVEL = 0.6  # out of reach for a scan that shows only one lung
FEWEST_TO_RESLICE = 16


class View(NamedTuple):
    """How a chest lies in a stack."""

    code: str  # the directions in which slice, row and column grow
    faults: list[str]  # how it differs from the standard view, but for a mirror
    is_mirror_sure: bool


def orientation_flags(sample: Sample, read_as: str | None) -> dict[str, str]:
    """`read_as` is the code under which the files were read, or None if their headers gave it."""
    if axis := long_axis(sample):
        view = _resliced_view(sample, axis)
        found = "the body runs off both ends of the slices, as in a coronal or sagittal view"
        if read_as:
            return {"non-axial": f"{found}; {_remedy(view, read_as)}" if view else found}
        return {"orientation": f"{found}; {_remedy(view, read_as)}"} if view else {}
    view = _view(sample, SURE if read_as else VERY_SURE)
    if view is None:
        return {}
    return {"orientation": f"it seems to lie {' and '.join(view.faults)}; {_remedy(view, read_as)}"}


def _view(sample: Sample, least_fault: float = -1) -> View | None:
    """None if two lungs are not clearly seen, or if no fault scores `least_fault` or more."""
    chest = posture.find_chest(sample)
    if chest is None or abs(level := posture.level_score(chest)) < LEAST_LEVEL:
        return None
    is_turned = level < 0
    chest = chest.transposed() if is_turned else chest
    front_up = posture.front_up_score(chest)
    head_first = posture.head_first_score(chest.flipped(1) if front_up < 0 else chest)
    # A chest that was cropped slice by slice can seem to run the other way.
    weight = 0.5 if sample.is_cropped else 1
    if -min(level, front_up, weight * head_first) < least_fault:
        return None

    # Once something is surely wrong, weaker signs are enough to choose the code.
    is_upside_down = front_up < (0 if is_turned else -LIKELY)
    is_reversed = head_first < -LIKELY
    # Left and right differ little, so they are told apart on more slices.
    closer = posture.find_chest(Sample(sample.small, 2 * SAMPLE_SIZE))
    if closer:
        chest = closer.transposed() if is_turned else closer
    chest = chest.flipped(1) if is_upside_down else chest
    unmirrored = posture.unmirrored_score(chest.flipped(0) if is_reversed else chest)

    plane = ("A" if is_upside_down else "P") + ("R" if unmirrored < 0 else "L")
    code = ("S" if is_reversed else "I") + (plane[::-1] if is_turned else plane)
    faults = {
        "on its side": is_turned,
        "upside down": is_upside_down and not is_turned,
        "feet first": is_reversed,
    }
    return View(
        code, [name for name, holds in faults.items() if holds], abs(unmirrored) > VERY_SURE
    )


def _resliced_view(sample: Sample, axis: int) -> View | None:
    """The view of a stack whose body runs along `axis`, found by cutting axial slices from it."""
    small = sample.small
    if len(small) < FEWEST_TO_RESLICE or not _is_whole(sample):
        return None
    cuts = small.take(evenly(0, small.shape[axis], QUALITY_SIDE), axis).swapaxes(0, axis)
    axial = np.stack([cv2.resize(cut, (QUALITY_SIDE, QUALITY_SIDE)) for cut in cuts])
    view = _view(Sample(axial))
    if view is None:
        return None
    letters = list(view.code)
    letters[0], letters[axis] = letters[axis], letters[0]
    return view._replace(code="".join(letters))


def _is_whole(sample: Sample) -> bool:
    """Whether a stack starts and ends beyond the lungs. No option mends one that does not."""
    ends = Sample(sample.small[[0, -1]]).lungs.sum(axis=(1, 2))
    return bool(ends.max() < sample.lungs.sum(axis=(1, 2)).max() / 4)


def _remedy(view: View, read_as: str | None) -> str:
    if read_as is None:
        return (
            "its headers say otherwise. --orientation does not override headers, so convert the "
            "scan again from the original DICOM"
        )
    # The scan was read as IPL, so each direction in `read_as` is truly that of the view.
    code = read_as.translate(str.maketrans("IPLSAR", view.code + view.code.translate(OPPOSITE)))
    remedy = f"crop it with --orientation {code}"
    if view.is_mirror_sure:
        return remedy
    mirrored = code.translate(str.maketrans("LR", "RL"))
    return f"{remedy} (if the heart is then on the picture's left, use {mirrored})"
