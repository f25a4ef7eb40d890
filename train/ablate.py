"""The papers' result tables, from a source: every store and every run that they need."""

import json
import statistics
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import click

import ctprep
import train
from ctprep import CtprepError
from ctprep.support import command as common
from ctprep.support.progress import say
from ctprep.support.tables import Table
from ctprep.support.text import counted
from train import command
from train.models.settings import MODELS
from train.runs.output_folder import OutputFolder

STORES: dict[str, dict[str, Any]] = {
    "whole": {"spatial": False, "alpha": 1},
    "spatial": {"alpha": 1},
    "slice": {"spatial": False},
    "cropped": {},
    "lungs": {"method": "lungs"},
}


class Configuration(NamedTuple):
    model: str
    store: str
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "-".join([self.model, self.store, *(str(value) for _, value in self.changes)])


def _e2d(store: str, sampler: str, slices: int = 16) -> Configuration:
    return Configuration("e2d", store, (("sampler", sampler), ("slices", slices)))


_READS = {"whole": "whole scans", "cropped": "cropped"}
_BASELINES = {
    f"Baseline, {text}": Configuration("baseline", store) for store, text in _READS.items()
}
TABLES: dict[str, tuple[str, dict[str, Configuration]]] = {
    "table-3": (
        "Table 3: samplers",
        _BASELINES
        | {
            f"E2D, {slices} slices, {sampler}": _e2d("cropped", sampler, slices)
            for sampler in ("random", "kds", "kds-depth")
            for slices in (8, 16)
        },
    ),
    "table-4": (
        "Table 4: the steps of SSFL++, for E2D on 16 slices",
        {
            "Neither step": _e2d("whole", "random"),
            "Spatial step": _e2d("spatial", "random"),
            "Slice step": _e2d("slice", "random"),
            "Both steps": _e2d("cropped", "random"),
            "Both steps and KDS": _e2d("cropped", "kds"),
            "--method lungs and KDS": _e2d("lungs", "kds"),
        },
    ),
    "ctnet": (
        "CTNet's Table 2",
        _BASELINES
        | {
            f"CTNet ({title}), {text}": Configuration("ctnet", store, (("head", head),))
            for store, text in _READS.items()
            for head, title in (("fc", "FC"), ("fused", "fused"))
        },
    ),
}
TABLE_FILES = {"markdown": "tables.md", "latex": "tables.tex"}
SCORES = {"slice_f1": "Slice F1", "scan_f1": "Scan F1"}


def ablate(
    source: Sequence[str] | str,
    out: str = "ablation",
    *,
    tables: Sequence[str] = tuple(TABLES),
    seeds: int = 3,
    cropping: dict[str, Any] | None = None,
    training: dict[str, dict[str, Any]] | None = None,
    progress: bool = False,
) -> tuple[list[Table], list[str]]:
    """Build what is missing in `out`. Returns the tables, and the scans that could not be read.

    `cropping` holds keywords of `ctprep.crop`, and `training` those of `fit` for each model.
    """
    configurations = list(dict.fromkeys(e for name in tables for e in TABLES[name][1].values()))
    stores = {e.store: Path(out, "stores", f"{e.store}.zarr") for e in configurations}
    failed: dict[str, str] = {}
    for name, path in stores.items():
        summary = ctprep.crop(source, path, **STORES[name], **(cropping or {}), progress=progress)
        failed |= dict(summary.failures)
        if progress:
            say(summary)
    results: dict[Configuration, list[dict[str, Any]]] = {e: [] for e in configurations}
    for seed in range(seeds):
        for number, configuration in enumerate(configurations, 1 + seed * len(configurations)):
            if progress:
                say(f"Run {number} of {seeds * len(configurations)}.")
            options = (training or {}).get(configuration.model, {}) | dict(configuration.changes)
            folder = Path(out, "runs", f"{configuration.name}-seed{seed}")
            store = stores[configuration.store]
            run = train.fit(
                configuration.model, store, folder, seed=seed, progress=progress, **options
            )
            results[configuration].append(run.metrics)

    opened = ctprep.open(next(iter(stores.values())))
    is_phantom = any(
        Path(root, ctprep.phantom.MARKER).exists() for root in {s.entry.source for s in opened}
    )
    data = "Phantom result" if is_phantom else "This data"
    return [_table(name, results, data, seeds) for name in tables], list(failed)


def _table(name: str, results: dict[Configuration, list[dict]], data: str, seeds: int) -> Table:
    title, configurations = TABLES[name]
    published = json.loads((files("ctprep.manifests") / "published-scores.json").read_bytes())[name]
    scores = [s for s in SCORES if any(s in results[e][0] for e in configurations.values())]

    def ours(runs: list[dict[str, Any]], score: str) -> str:
        if score not in runs[0]:
            return "-"
        values = [100 * metrics[score] for metrics in runs]
        spread = f" ± {statistics.stdev(values):.2f}" if seeds > 1 else ""
        return f"{statistics.mean(values):.2f}{spread}"

    def theirs(row: str, score: str) -> str:
        return f"{published[row][score]:.2f}" if score in published.get(row, {}) else "-"

    return Table(
        title,
        ["", *[SCORES[score] for score in scores] * 2],
        [
            [
                row,
                *(ours(results[configuration], s) for s in scores),
                *(theirs(row, s) for s in scores),
            ]
            for row, configuration in configurations.items()
        ],
        spans=["", *[f"{data}:"] * len(scores), *["Published:"] * len(scores)],
        note=(
            f"Macro F1 in percent; mean and standard deviation over {counted(seeds, 'seed')}, on "
            "the validation scans, which also chose the checkpoints. Published: the papers' own "
            "figures, on COV19-CT-DB."
        ),
    )


def _for_models(text: str, kind: type, option: str) -> dict[str, Any]:
    """`20` for every model, or `ctnet=120` for one."""
    model, equals, value = text.partition("=")
    try:
        return (
            {model: kind(value)}
            if equals and model in MODELS
            else dict.fromkeys(MODELS, kind(text))
        )
    except ValueError:
        raise CtprepError(f"--{option} takes VALUE or MODEL=VALUE: {text!r}") from None


PER_MODEL = {"backbone": str, "weights": str, "size": int, "epochs": int, "batch": int, "lr": float}


def _per_model_options(function: Any) -> Any:
    for name in reversed(PER_MODEL):
        text = "For every model, or for the one named."
        function = click.option(f"--{name}", metavar="[MODEL=]VALUE", multiple=True, help=text)(
            function
        )
    return function


@click.command("ablate", cls=command.Command)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", default="ablation", help="Holds the stores and runs.")
@click.option(
    "--table", "tables", type=click.Choice(list(TABLES)), multiple=True, show_default="all"
)
@click.option("--seeds", type=click.IntRange(1, 100), default=3)
@click.option(
    "--format", "style", type=click.Choice(["markdown", "latex", "table"]), default="markdown"
)
@click.option("--store-size", default=ctprep.Params().size, help="Side of a stored slice.")
@common.input_options
@_per_model_options
@command.positive_option
@command.overwrite_option
@command.device_option
def main(
    sources: Sequence[str],
    out: str,
    tables: Sequence[str],
    seeds: int,
    style: str,
    store_size: int,
    positive: str | None,
    overwrite: bool,
    device: str,
    **options: Any,
) -> None:
    """Build the stores and runs behind the papers' result tables, and print those.

    The same command resumes where it was stopped.
    """
    folder = OutputFolder(out, TABLE_FILES.values(), overwrite=overwrite)
    training = {model: {"positive": positive, "device": device} for model in MODELS}
    for name, kind in PER_MODEL.items():
        for text in sorted(options.pop(name), key=lambda text: "=" in text):
            for model, value in _for_models(text, kind, name).items():
                training[model][name] = value
    built, failed = ablate(
        sources,
        out,
        tables=tables or tuple(TABLES),
        seeds=seeds,
        cropping=options | {"size": store_size},
        training=training,
        progress=True,
    )
    for file_style, name in TABLE_FILES.items():
        text = "\n\n".join(table.render(file_style) for table in built)
        folder.write(name, f"{text}\n")
    click.echo("\n\n".join(table.render(style) for table in built))
    if failed:
        common.tell(f"{counted(len(failed), 'scan')} could not be read, and so were left out.")
        raise SystemExit(1)


if __name__ == "__main__":
    main()
