"""Draw the README's picture. Usage: python docs/before_after.py SCAN docs/before-after.png"""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import ctprep

(cropped,) = ctprep.RawScans(sys.argv[1])
(whole,) = ctprep.RawScans(sys.argv[1], ctprep.Params(alpha=1))
start, stop = cropped.window
figure = Figure(figsize=(10, 3), layout="constrained")
rows = figure.subplots(2, 7)
for (before, after), index in zip(
    rows.T, np.linspace(2, len(whole) - 12, 7).astype(int), strict=True
):
    before.imshow(whole.source_slice(index), cmap="gray", vmin=0, vmax=255)
    top, bottom, left, right = cropped.boxes[index]
    before.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="gold"))
    before.set_title(f"slice {index}", fontsize=9)
    if start <= index < stop:
        after.imshow(next(cropped.iter_slices([index - start])), cmap="gray", vmin=0, vmax=255)
    else:
        after.text(0.5, 0.5, "dropped", ha="center", va="center", color="0.45")
for axes in rows.flat:
    axes.set(xticks=[], yticks=[], box_aspect=1)
    axes.spines[:].set_color("0.85")
rows[0, 0].set_ylabel("Before")
rows[1, 0].set_ylabel("After")
figure.savefig(sys.argv[2], dpi=100)
