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
MOST_BARS = 20
POSITIONS = np.linspace(0, 1, 101)


def plot_stats(store: Store, path: str) -> None:
    if Path(path).suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise CtprepError(f"{path}: give the plot a name that ends in .png, .svg or .pdf")
    figure = Figure(figsize=(12.5, 4), layout="constrained")
    curves, lengths = figure.subplots(1, 2)
    census = Census(store)
    counts: dict[str, np.ndarray] = {}
    for label in [*classes_in(census.labels.values), None]:
        if len(members := census.labels.select(census.everyone, label)):
            drawn = members[:: -(-len(members) // MOST_CURVES)].tolist()
            _draw_areas(curves, [store[position] for position in drawn], f"C{len(counts)}")
            name = f"{class_title(label) if label else 'Unlabelled'} ({len(members):,})"
            counts[name] = census.slices[members]
    lengths.hist(list(counts.values()), _bar_edges(census.slices), stacked=True)
    windows = np.median(np.array([*store.field("window")]) / census.slices[:, None], axis=0)
    window = curves.axvspan(*windows, color="0.9", zorder=0)
    curves.set(title="Lung area: median and quartiles", xlim=(0, 1), ylim=(0, None))
    curves.set(xlabel="Position in the scan (0 is the head)", ylabel="Thousand pixels")
    lengths.set(title="Scan lengths", xlabel="Slices before cropping", ylabel="Scans")
    for axis in (lengths.xaxis, lengths.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    # Bars and curves can reach any part of a plot, so the legend stands beside both.
    names = [*counts, "Median kept window"]
    legend = figure.legend([*lengths.containers, window], names, loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(max(4, 0.22 * (len(names) + 1)))
    figure.savefig(path, dpi=130)


def _bar_edges(slices: np.ndarray) -> list[float]:
    """Every bar spans as many whole numbers, or some would be taller for no reason."""
    low, high = int(slices.min()), int(slices.max())
    width = (high - low) // MOST_BARS + 1
    return [edge - 0.5 for edge in range(low, high + width + 1, width)]


def _draw_areas(axes: Axes, scans: list[Scan], colour: str) -> None:
    areas = [np.interp(POSITIONS, np.linspace(0, 1, s.entry.slices), s.areas) for s in scans]
    low, median, high = np.percentile(areas, [25, 50, 75], axis=0) / 1e3
    axes.fill_between(POSITIONS, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(POSITIONS, median, color=colour)
