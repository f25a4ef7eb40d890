"""Lung area against slice position, and the spread of lengths."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctprep.errors import CtprepError
from ctprep.stats.census import Census
from ctprep.stats.figures import class_title, classes_in
from ctprep.store.reader import Store
from ctprep.store.scan import Scan

MOST_CURVES = 200  # a class; more would not move its median
POSITIONS = np.linspace(0, 1, 101)


def plot_stats(store: Store, path: str) -> None:
    if Path(path).suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise CtprepError(f"{path}: give the plot a name that ends in .png, .svg or .pdf")
    figure = Figure(figsize=(11, 4), layout="constrained")
    curves, lengths = figure.subplots(1, 2)
    census = Census(store)
    counts: dict[str, np.ndarray] = {}
    for label in [*classes_in(census.labels.values), None]:
        if len(members := census.labels.select(census.everyone, label)):
            drawn = members[:: -(-len(members) // MOST_CURVES)].tolist()
            _draw_areas(curves, [store[position] for position in drawn], f"C{len(counts)}")
            name = f"{class_title(label) if label else 'Unlabelled'} ({len(members):,})"
            counts[name] = census.slices[members]
    lengths.hist(list(counts.values()), 20, stacked=True)
    windows = np.median(np.array([*store.field("window")]) / census.slices[:, None], axis=0)
    curves.axvspan(*windows, color="0.9", zorder=0, label="Median kept window")
    curves.set(title="Lung area: median and quartiles", xlim=(0, 1), ylim=(0, None))
    curves.set(xlabel="Position in the scan (0 is the head)", ylabel="Thousand pixels")
    lengths.set(title="Scan lengths", xlabel="Slices before cropping", ylabel="Scans")
    lengths.yaxis.set_major_locator(MaxNLocator(integer=True))
    curves.legend(loc="lower center")
    for text in lengths.legend(lengths.containers, list(counts)).get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=130)


def _draw_areas(axes: Axes, scans: list[Scan], colour: str) -> None:
    areas = [np.interp(POSITIONS, np.linspace(0, 1, s.entry.slices), s.areas) for s in scans]
    low, median, high = np.percentile(areas, [25, 50, 75], axis=0) / 1e3
    axes.fill_between(POSITIONS, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(POSITIONS, median, color=colour)
