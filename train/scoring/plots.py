"""Training curves, ROC curves and confusion matrices."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from train.scoring import metrics
from train.scoring.scores import SCORE_TITLES, LabelledPredictions


def to_png(figure: Figure) -> bytes:
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # labels are users' text
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=110)
    return data.getvalue()


def plot_curves(history: list[dict[str, Any]]) -> bytes:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = {
        "Loss": {"train_loss": "Training", "val_loss": "Validation"},
        "Validation scores": {n: t for n, t in SCORE_TITLES.items() if n.endswith(("_f1", "_auc"))},
    }
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, label in curves.items():
            if name in history[0]:
                axes.plot(range(1, len(history) + 1), [r[name] for r in history], ".-", label=label)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, frameon=False)
    return to_png(figure)


def plot_roc(predictions: LabelledPredictions) -> bytes:
    figure = Figure(figsize=(4.8, 4.6), layout="constrained")
    axes = figure.subplots()
    names = predictions.classes.names
    for index in range(len(names) == 2, len(names)):
        scores = predictions.probabilities[:, index]
        (false,), (true,) = metrics.roc(
            predictions.truth == index, scores, np.ones((1, len(scores)))
        )
        area = np.trapezoid(true, false)
        figure_text = "needs both sides" if np.isnan(area) else f"{area:.3f}"
        axes.plot(false, true, label=f"AUC of {names[index]}: {figure_text}")
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    axes.set(title="ROC, by scan", xlabel="1 − specificity", ylabel="Sensitivity", aspect=1)
    axes.legend(loc="lower right")
    return to_png(figure)


def plot_confusion(counts: list[list[int]], names: Sequence[str]) -> bytes:
    side = max(4.2, 0.6 * len(names))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > np.max(counts) / 2 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=45 if len(names) > 3 else 0)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Scans", xlabel="Predicted", ylabel="True")
    return to_png(figure)
