"""Is a stack coronal or sagittal? A yes keeps the scan out of training, so doubt means no."""

import numpy as np

from ctprep.methods.sample import Sample, side_by_side, spine_profile, valleys

# Detail along the body against across it. It is above 0.6 in axial slices, even stretched ones,
# and less in reformats, which are made from thick slices.
SMEARED = 0.56
# The share of the rows that lie below the lungs. A chest wall can be as thick as the first.
SOME_ABDOMEN, CLEAR_ABDOMEN = 0.1, 0.15
# The largest share of the midline's bone in any third of the rows. It is 0.33 for a spine seen
# lengthwise, and about 0.7 for one cut across.
SPINE_SURELY_LENGTHWISE, SPINE_MAYBE_LENGTHWISE = 0.45, 0.58


def long_axis(sample: Sample) -> int | None:
    """The axis of the stack along which the body runs: 1 for rows, 2 for columns, None if axial.

    An axial trunk is an island in its slice, while a reformat's runs off two opposite edges.
    So does a trunk that was cropped or is wider than the field of view, so more is asked.
    """
    edges = zip((1, 2), sample.at_edges, strict=True)
    axes = [axis for axis, ends in edges if ends.min() > 0.15 and ends.max() > 0.6]
    if len(axes) == 2:  # the two lungs of a coronal slice lie across the body
        axes = [1 if side_by_side(sample.lungs) >= 0 else 2]
    return next((axis for axis in axes if _passes_through(sample) or _is_slab(sample, axis)), None)


def _passes_through(sample: Sample) -> bool:
    """Whole coronal and sagittal stacks start or end outside the body."""
    is_padding = np.ptp(sample.images, axis=(1, 2)) == 0
    amounts = sample.tissue[~is_padding].sum(axis=(1, 2))
    return bool(len(amounts) and amounts[[0, -1]].min() < 0.1 * amounts.max())


def _is_slab(sample: Sample, axis: int) -> bool:
    """Whether slices from inside the body show it lengthwise along `axis`."""
    images, lungs, trunks, bones = (
        each.swapaxes(1, axis)
        for each in (sample.images, sample.lungs, sample.trunks, sample.bones)
    )
    widths, lung_rows = trunks.sum(axis=(0, 2)), lungs.sum(axis=(0, 2))
    has_lung = lung_rows > lung_rows.max() / 4
    abdomen = max(has_lung.argmax(), has_lung[::-1].argmax()) / len(has_lung)
    at_wider_end = widths[[0, -1]].max() / max(1, widths.max())  # an axial trunk narrows at both
    is_on_its_side = valleys(lung_rows).sum() > 0.16 * lung_rows.sum()  # one lung above the other
    # A whole body ends in the neck and the legs, but it is slim, and its lungs are short.
    is_whole_body = abdomen > 0.5 and trunks.sum(axis=2).max(axis=1).mean() < len(widths) / 2
    if (at_wider_end < 0.8 and not is_whole_body) or is_on_its_side or abdomen < SOME_ABDOMEN:
        return False
    flanks = sample.at_edges[2 - axis]
    if side_by_side(lungs) < 0.15:  # sagittal, unless it is one half of an axial slice
        return bool(flanks.max() < 0.6 and flanks.min() < 0.15)
    if flanks.max() < 0.3 and at_wider_end > 0.9 and abdomen > CLEAR_ABDOMEN:
        return True

    # Without air at its flanks, a coronal slice is much like a cropped axial one.
    along, across = (np.abs(np.diff(images.astype(np.int16), 2, a)).sum() for a in (1, 2))
    spine = spine_profile(bones, trunks)
    in_one_third = np.convolve(spine, np.ones(len(spine) // 3), "valid").max()
    most = SPINE_MAYBE_LENGTHWISE if abdomen > CLEAR_ABDOMEN else SPINE_SURELY_LENGTHWISE
    is_smeared = along < SMEARED * across
    return bool(in_one_third < most * spine.sum() and (flanks.min() < 0.3 or is_smeared))
