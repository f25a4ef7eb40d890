"""Which way a chest lies in a stack of axial slices, from its anatomy.

Each question is put to several signs, since disease can hide any one of them. A sign is divided by
its usual size and counts for at most 1. So a score is near 1 in the standard view, near −1 in
the opposite one, and near 0 where the signs are weak or disagree.
"""

from typing import NamedTuple

import numpy as np

from ctprep.methods.lungs import lung_share
from ctprep.methods.sample import Sample, centre, side_by_side, spine_profile, spread, valleys

# Of the largest lung area on any slice. Below it are the lungs' tips, and bowel gas.
LEAST_AREA = 0.12
FEWEST_LUNG_SLICES = 5
CHEST_LUNG_SHARE = 0.17  # of the trunk, on the best slice


class Chest(NamedTuple):
    """Masks of (slices, rows, columns), on the slices that hold lung."""

    lungs: np.ndarray
    trunks: np.ndarray
    bones: np.ndarray

    def transposed(self) -> "Chest":
        return Chest(*(each.swapaxes(1, 2) for each in self))

    def flipped(self, axis: int) -> "Chest":
        return Chest(*(np.flip(each, axis) for each in self))


def find_chest(sample: Sample) -> Chest | None:
    """None if too few slices show lung."""
    if sample.level > 0.85 * sample.bright:  # in such a window, fat passes for lung
        return None
    if max(map(lung_share, sample.cavities)) < CHEST_LUNG_SHARE:
        return None
    first, stop = _lung_slices(sample)
    if stop - first < FEWEST_LUNG_SLICES:  # a long scan, which needs a closer look
        bounds = [-1, *sample.indices, len(sample.small)]
        sample = Sample(sample.small[bounds[first] + 1 : bounds[stop + 1]])
        first, stop = _lung_slices(sample)
    if stop - first < FEWEST_LUNG_SLICES:
        return None
    return Chest(sample.lungs[first:stop], sample.trunks[first:stop], sample.bones[first:stop])


def _lung_slices(sample: Sample) -> tuple[int, int]:
    areas = np.array([cavities.areas.sum() for cavities in sample.cavities])
    largest = areas.argmax()
    without = np.flatnonzero(areas <= LEAST_AREA * areas[largest])
    before, after = without[without < largest], without[without >= largest]
    return max(before, default=-1) + 1, min(after, default=len(areas))


def _score(*signs: float) -> float:
    return float(np.clip(signs, -1, 1).mean())


def _spine_offset(chest: Chest) -> float:
    """How far down the picture the spine lies from the trunk's centre, in standard deviations."""
    rows, spine = chest.trunks.sum(axis=(0, 2)), spine_profile(chest.bones, chest.trunks)
    return float((centre(spine) - centre(rows)) / spread(rows)) if spine.any() else 0.0


def level_score(chest: Chest) -> float:
    """Are the lungs left and right in the picture, rather than top and bottom?"""
    two_lungs = _score(side_by_side(chest.lungs) / 0.3)
    if abs(two_lungs) > 0.8:
        return two_lungs
    down, across = (abs(_spine_offset(c)) for c in (chest, chest.transposed()))
    # One lung, dented by the heart or the diaphragm, can pass for two. The spine then disagrees.
    return two_lungs if np.sign(two_lungs) * (down - across) > -0.1 else 0.0


def front_up_score(chest: Chest) -> float:
    """Is the front at the top? The chest must be level."""
    lungs, trunks, bones = chest
    rows = trunks.sum(axis=(0, 2))
    depth, lung_row = spread(rows), centre(lungs.sum(axis=(0, 2)))
    skeleton = bones.sum(axis=(0, 2))
    spine_behind = _spine_offset(chest) / 0.3
    skeleton_behind = (centre(skeleton) - centre(rows)) / depth / 0.25 if skeleton.any() else 0
    # The heart is the widest thing between the lungs.
    widths = valleys(lungs.view(np.int8)).sum(axis=2)
    heart_in_front = (lung_row - centre((widths**2).sum(axis=0))) / depth / 0.3
    # Disease at the back of the lungs weakens the last sign, so the bones count twice.
    return _score(*[spine_behind, skeleton_behind] * 2, heart_in_front)


def head_first_score(chest: Chest) -> float:
    """Do the slices run towards the feet? The chest must be level, with its front at the top."""
    lungs, trunks, _ = chest
    lung_columns, lung_rows = lungs.sum(axis=1), lungs.sum(axis=2)
    trunk_columns, trunk_rows = trunks.sum(axis=1), trunks.sum(axis=2)
    areas, columns = lung_columns.sum(axis=1), trunk_columns.sum(axis=0)
    weights = np.sqrt(areas) / np.sqrt(areas).sum()
    steps = np.arange(len(areas)) - centre(weights)

    def growth(values: np.ndarray) -> float:
        """Over one standard deviation of the lungs' length."""
        return float(weights * steps @ values / spread(weights))

    from_midline = np.abs(np.arange(len(columns)) - centre(columns)) / spread(columns)
    lungs_part = growth(lung_columns @ from_midline / areas) / 0.08
    # The trunk is flat at the shoulders and round at the diaphragm.
    depths, widths = np.count_nonzero(trunk_rows, 1), np.count_nonzero(trunk_columns, 1)
    trunk_rounds = growth(np.log(depths / widths)) / 0.08
    # The lungs reach lowest at the back.
    behind = (centre(lung_rows) - centre(trunk_rows)) / spread(trunk_rows.sum(axis=0))
    lungs_move_back = growth(behind) / 0.2
    return _score(lungs_part, trunk_rounds, lungs_move_back)


def unmirrored_score(chest: Chest) -> float:
    """Is the patient's left on the right? The chest must be in the standard view otherwise."""
    lungs, trunks, _ = chest
    ys, xs = np.arange(lungs.shape[1]), np.arange(lungs.shape[2])
    # Between the lungs are the heart and the great vessels, and the spine behind them.
    between = valleys(lungs.view(np.int8))
    hull = (between | lungs).sum(axis=0)
    rows, columns = hull.sum(axis=1), hull.sum(axis=0)
    y = (ys - centre(rows)) / spread(rows)
    spine = between.sum(axis=0) * (y > 0.9)[:, None]
    # The midline runs through the spine and the trunk's centre, also where the patient is rolled.
    middle = centre(trunks.sum(axis=(0, 1)))
    lean = (centre(spine.sum(axis=0)) - middle) / 1.2 if spine.any() else 0
    x = (xs - middle - lean * y[:, None]) / spread(columns)

    def excess_on_the_right(slices: np.ndarray, region: np.ndarray) -> float:
        """How much more of the region is lung on the patient's right than on the left."""
        share = slices.mean(axis=0)
        right, left = (share[region & side] for side in (x < 0, x > 0))
        return float(right.mean() - left.mean()) if right.size and left.size else 0.0

    count = len(lungs)
    beside_spine = (np.abs(y - 0.55) < 0.35)[:, None] & (np.abs(x) < 0.38)
    aorta = excess_on_the_right(lungs[count // 5 :], beside_spine) / 0.2
    in_front = (np.abs(y + 0.7) < 0.7)[:, None] & (np.abs(x) < 1)
    heart = excess_on_the_right(lungs[2 * count // 5 : -(count // 5)], in_front) / 0.3
    # The arch runs from the front right to the back left.
    upper = between[count // 6 : count // 2].sum(axis=0) * (np.abs(y + 0.3) < 1)[:, None]
    front, back = (upper * side[:, None] for side in (y < -0.3, y >= -0.3))
    arch = ((back * x).sum() / max(1, back.sum()) - (front * x).sum() / max(1, front.sum())) / 0.1
    return _score(aorta, heart, arch)
