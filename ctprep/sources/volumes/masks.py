"""Telling a label mask from a scan. A scan in HU shows itself in its first slab."""

from collections.abc import Iterable

import numpy as np

from ctprep.volume import HuScale

SKIP_REASON = "label masks, which are stored with --masks PATH"
# TotalSegmentator has 117 labels, while a picture uses nearly all of its 256 grey levels.
MOST_LABELS = 160
# Up to this many values are labels even if they change at every voxel, as in a mask of vessels.
FEW_LABELS = 16
# In a picture, noise makes most runs of equal values one voxel long.
MOST_LONE_VOXELS = 0.4
SAMPLED_RUNS = 4096


def is_label_mask(slabs: Iterable[np.ndarray], scale: HuScale) -> bool:
    """Whether the voxels are a few whole numbers from 0 up, which fill regions."""
    labels: set[float] = set()
    runs = lone = 0
    for slab in slabs:
        starts = np.flatnonzero(slab[1:] != slab[:-1]) + 1
        sampled = starts[:: 1 + len(starts) // SAMPLED_RUNS]
        values = scale.to_hu(np.unique(np.append(slab[sampled], slab[0])))
        # A writer's rescaling to fit the type leaves whole numbers slightly off.
        if not (values.min() > -0.01 and np.allclose(values, values.round(), 0, 0.01)):
            return False
        labels.update(values.tolist())
        runs += len(starts)
        lone += int(np.count_nonzero(np.diff(starts) == 1))
        if len(labels) > MOST_LABELS:
            return False
    return len(labels) <= FEW_LABELS or lone <= MOST_LONE_VOXELS * runs
