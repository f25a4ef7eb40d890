"""Are a scan's values Hounsfield units? A sparse sample of them is enough to tell.

Air is near −1000 HU and soft tissue near 0 in every CT, but a scan need not show both. So values
are refused only where they show a fault, or nothing that a CT could hold.
"""

from collections.abc import Mapping

import numpy as np

from ctprep.errors import ScanError
from ctprep.params import STANDARD_WINDOW
from ctprep.volume import HuScale

AS_THEY_ARE = HuScale()
# Grey levels become the HU that they stand for, so that windowing gives them back unchanged.
GREY_LEVELS = HuScale((STANDARD_WINDOW[1] - STANDARD_WINDOW[0]) / 255, STANDARD_WINDOW[0])

# Ranges of HU.
PADDING_BELOW = -1100
BELOW_AIR = (-np.inf, -1300)  # further than noise reaches
AIR = (-1100, -900)
AIR_OR_LUNG = (-1100, -400)
BETWEEN_LUNG_AND_FAT = (-500, -220)  # as wide as soft tissue, and nearly empty
SOFT_TISSUE = (-150, 130)
BRIGHT = (350, np.inf)
BODY = (-1100, 700)  # all but padding, dense bone and metal
WRAPPED = (40_000, 2**16)  # negative numbers, read as unsigned; metal stays below 32,768

DICOM_OFFSET = 1024
USUAL_OFFSETS = (DICOM_OFFSET, 1000, 2048, 2000, 3024, 8192, 32768)
AIR_ERROR = (-13, 20)  # air reads too high rather than too low, since scanners clip it
HIGHEST_WINDOW = 2048  # the top of the widest bone window
NORMALISED_WITHIN = 30  # z-scores and effective atomic numbers stay below this
GREY_RANGE = (-32, 287)  # 0..255, and what resampling overshoots
FILL_SHARE = 0.08  # noise spreads real tissue over many values, so none is this common
FEWEST_MEASURED = 32


def correction(values: np.ndarray, offset: int | None, *, is_8_bit: bool = False) -> HuScale:
    """What turns `values` into HU. `offset` is only used where they need it, with either sign.

    `is_8_bit` says that the files hold plain bytes. Raises ScanError where nothing mends them.
    """
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return AS_THEY_ARE
    if is_8_bit:
        return GREY_LEVELS
    sample = _Sample(values)
    found = f"its values run from {values[0]:.5g} to {values[-1]:.5g}, so they are not HU"
    if sample.is_normalised():
        raise ScanError(
            f"{found}. They may be scaled to 0..1 or z-scored, or be a mask or a Z_EFF map; "
            "use the original CT, or leave this one out with --exclude"
        )
    is_hu = sample.is_hu(0)
    if GREY_RANGE[0] <= values[0] and values[-1] <= GREY_RANGE[1]:
        # A narrow window of HU, such as the brain's 0..80, stops short of white.
        return AS_THEY_ARE if is_hu and values[-1] <= 250 else GREY_LEVELS
    if is_hu:
        return AS_THEY_ARE
    for signed in (abs(offset), -abs(offset)) if offset else ():
        if sample.is_hu(signed):
            return HuScale(intercept=-signed)
    tried = f", even with --hu-offset {offset}" if offset else ""
    raise ScanError(f"{found}{tried}. {_likely_cause(sample, offset)}")


def check_each_scale(by_scale: Mapping[tuple[float, float], np.ndarray], mend: HuScale) -> None:
    """Where slope or intercept differ by slice, a few wrong slices could hide among the rest."""
    if len(by_scale) == 1 or mend == GREY_LEVELS:
        return
    for (slope, intercept), values in by_scale.items():
        values = np.sort(mend.to_hu(values[np.isfinite(values)]))
        if len(values) and not (sample := _Sample(values)).is_hu(0) and sample.likely_offset():
            raise ScanError(
                f"some slices of this series have the Rescale Slope {slope:g} and Intercept "
                f"{intercept:g}, which do not give HU; correct the headers, or export it again"
            )


def _likely_cause(sample: "_Sample", tried: int | None) -> str:
    if sample.is_cut_at_zero():
        return (
            "Negative values seem to have been set to 0, which erases the lungs; export it again "
            "with signed values"
        )
    offset = sample.likely_offset()
    if offset is not None and offset > 0:
        return f"They look like HU + {offset}; pass --hu-offset {offset}"
    if offset is not None:
        return (
            f"They look like HU - {-offset}, as when the intercept is applied twice; pass "
            f"--hu-offset {offset}"
        )
    if _share(sample.all, WRAPPED) and _share(sample.all, (10_000, WRAPPED[0])) < 0.01:
        return "Negative values seem to have lost their sign; export it again with signed values"
    return (
        "It may be MR, PET or a Z_EFF map, or a CT that was rescaled or has lost its sign. Use the "
        "original CT, or leave this one out with --exclude"
    ) + ("" if tried else ". If they are HU + N, pass --hu-offset N")


def _share(ordered: np.ndarray, band: tuple[float, float], offset: float = 0) -> float:
    low, high = ordered.searchsorted((band[0] + offset, band[1] + offset))
    return (high - low) / max(1, len(ordered))


class _Sample:
    """Sorted values. Each test takes them to be HU + `offset`."""

    def __init__(self, values: np.ndarray) -> None:
        self.all = values
        # Padding, masking and clipping fill a part of the scan with one value.
        rounded = values.round()
        counts = np.diff(np.flatnonzero(np.r_[True, rounded[1:] != rounded[:-1], True]))
        is_fill = counts > FILL_SHARE * len(values)
        is_fill[[0, -1]] = True
        self._is_clipped_above = counts[-1] > max(2, len(values) / 1000)
        self._measured = values[np.repeat(~is_fill, counts)]
        if len(self._measured) < FEWEST_MEASURED:  # there is no noise, or hardly any range
            self._measured = _without_padding(values, 0)

    def is_normalised(self) -> bool:
        band, inside = (-NORMALISED_WITHIN, NORMALISED_WITHIN), _without_padding(self.all, 0)
        return inside[0] < inside[-1] and all(
            _share(values, band) > 0.99 for values in (inside, self._measured)
        )

    def is_cut_at_zero(self) -> bool:
        """Air, lung and fat are all 0, and soft tissue lies just above them."""
        is_mostly_zero = self.all[0] == 0 and _share(self.all, (0, 0.5)) > 0.3
        return (
            is_mostly_zero
            and _share(self._measured, (0, 100)) > 0.5
            and not self._has_tissue(DICOM_OFFSET)
        )

    def _has_tissue(self, offset: float) -> bool:
        """Soft tissue makes a narrow peak, while bone spreads widely."""
        tissue = _share(self._measured, SOFT_TISSUE, offset)
        return tissue > max(0.03, 2.5 * _share(self._measured, BETWEEN_LUNG_AND_FAT, offset))

    def _has_air(self, offset: float) -> bool:
        # One value that is this common is clipped air: padding fills only the corners.
        is_clipped_air = _share(self.all, AIR, offset) > 0.3
        return is_clipped_air or _share(self._measured, AIR_OR_LUNG, offset) > 0.1

    def _is_sure(self, offset: float) -> bool:
        return self._has_air(offset) and self._has_tissue(offset)

    def is_hu(self, offset: float) -> bool:
        """Whether they are plainly HU, or else show no fault."""
        if _share(self.all, WRAPPED, offset) > 0.005:
            return False
        if self._is_sure(offset):
            return True
        # Bone is always wrapped in soft tissue.
        bright, soft = (_share(self._measured, band, offset) for band in (BRIGHT, SOFT_TISSUE))
        is_too_high = bright > max(0.2, 6 * soft) or (
            self._has_tissue(offset + DICOM_OFFSET) and not self._has_air(offset)
        )
        is_too_low = self._is_sure(offset - DICOM_OFFSET) and (
            _share(self._measured, BELOW_AIR, offset) > 0.1
        )
        if is_too_high or is_too_low or _share(self._measured, BODY, offset) < 0.3:
            return False
        inside = _without_padding(self.all, offset)
        if _share(inside, (PADDING_BELOW, -30), offset) > 0.01:
            return True
        # With no air, lung or fat, it must be a narrow window, or lie wholly inside the body.
        return bool(
            _share(self._measured, (-30, 250), offset) > 0.99
            or (self._is_clipped_above and inside[-1] - offset <= HIGHEST_WINDOW and bright < 0.3)
            or _share(inside, (15, 600), offset) > 0.9
        )

    def likely_offset(self) -> int | None:
        fitting = [n for size in USUAL_OFFSETS for n in (size, -size) if self.is_hu(n)]
        darkest = self._measured[len(self._measured) // 50]
        estimate = round(darkest + 1000 + self._air_error(darkest + 1000))
        is_estimate_sure = darkest > 0 and self._is_sure(estimate) and self.is_hu(estimate)
        with_tissue = [n for n in fitting if self._has_tissue(n)]
        # Offsets as near as 1000 and 1024 differ in where they put the air. If there is no air to
        # tell by, the more usual one is right more often.
        if exact := [n for n in with_tissue if AIR_ERROR[0] < self._air_error(n) < AIR_ERROR[1]]:
            return exact[0]
        if is_estimate_sure and (not with_tissue or self._shows_air(estimate)):
            return estimate
        if with_tissue:
            return with_tissue[0]
        # Lungs alone could be any picture, unless they lie this far from zero.
        return next((n for n in fitting if abs(n) > 4096), None)

    def _shows_air(self, offset: float) -> bool:
        """Air makes a narrower peak than lung, which may be the darkest thing in a tight view."""
        return _share(self._measured, (-1030, -970), offset) > 0.25

    def _air_error(self, offset: float) -> float:
        """How far above −1000 the air lies."""
        low, high = self._measured.searchsorted(np.add(AIR, offset))
        return self._measured[(low + high) // 2] - offset + 1000 if low < high else np.inf


def _without_padding(ordered: np.ndarray, offset: float) -> np.ndarray:
    inside = ordered[ordered.searchsorted(PADDING_BELOW + offset) :]
    return inside if len(inside) else ordered
