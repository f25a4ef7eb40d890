"""Training curves, ROC curves and confusion matrices."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from train.scoring import metrics
from train.scoring.scores import SCORE_TITLES, LabelledPredictions

MOST_CURVES_IN_LEGEND = 4  # the legend of more stands beside the plot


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
    names = predictions.classes.names
    curves = {name: (one, 1) for name, one in predictions.by_target.items()} or {
        names[index]: (predictions, index) for index in range(len(names) == 2, len(names))
    }
    beside = len(curves) > MOST_CURVES_IN_LEGEND
    size = (9, max(4.6, 0.22 * len(curves))) if beside else (4.8, 4.6)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    for number, (name, (one, index)) in enumerate(curves.items()):
        weights = one.known(np.ones((1, len(one.scans))))
        (false,), (true,) = metrics.roc(one.truth == index, one.probabilities[:, index], weights)
        area = np.trapezoid(true, false)
        text = "undefined" if np.isnan(area) else f"{area:.3f}"
        style = ("-", "--", "-.")[number // 10 % 3]  # there are ten colours
        axes.plot(false, true, style, label=f"AUC of {name}: {text}")
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    axes.set(title="ROC, by scan", xlabel="1 − specificity", ylabel="Sensitivity", aspect=1)
    if beside:
        figure.legend(loc="outside right upper", fontsize=9)
    else:
        axes.legend(loc="lower right")
    return to_png(figure)


def plot_confusion(summary: dict[str, Any]) -> bytes:
    """The confusion matrix of `summary`; with several targets, each one's four counts in a row."""
    if "targets" in summary:
        rows, columns = list(summary["targets"]), ["True no", "False yes", "False no", "True yes"]
        counts = np.reshape([one["confusion"] for one in summary["targets"].values()], (-1, 4))
        size, titles = (7.0, 1.5 + 0.35 * len(rows)), {}
    else:
        rows = columns = summary["classes"]
        counts, side = np.array(summary["confusion"]), max(4.2, 0.6 * len(rows))
        size, titles = (side, side), {"xlabel": "Predicted", "ylabel": "True"}
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), columns, rotation=45 if len(columns) > 3 else 0)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(title="Scans", **titles)
    return to_png(figure)
