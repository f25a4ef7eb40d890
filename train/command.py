"""The command line of the three models, and options that the other commands share."""

from typing import Any

import click

from ctprep.sampling import SAMPLERS
from ctprep.support import command as common
from train.checkpoints import BEST_AUC, BEST_F1, LAST
from train.metrics import THRESHOLD
from train.settings import HEADS, OPTIMIZERS, Settings

device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda", "mps"]), default="auto"
)
positive_option = click.option(
    "--positive", metavar="LABEL", help="The class to detect, where the labels do not say."
)
runs_argument = click.argument("runs", metavar="RUN...", nargs=-1, required=True)
threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=THRESHOLD,
    help="Of two classes, the positive one is chosen from this probability on.",
)
checkpoint_option = click.option(
    "--checkpoint",
    "checkpoints",
    type=click.Choice([BEST_AUC, BEST_F1, LAST]),
    multiple=True,
    show_default="best-auc; with folds, best-f1 too",
    help="Repeat it to average several.",
)


def training_command(recipe: Settings, summary: str) -> click.Command:
    def option(name: str, text: str, **more: Any) -> Any:
        default = getattr(recipe, name.replace("-", "_"))
        return click.option(f"--{name}", default=default, help=text, **more)

    unit = "Slices" if recipe.model == "e2d" else "Scans"
    options = [
        common.store_option,
        click.option("--out", metavar="RUN", show_default=f"runs/{recipe.model}", help="Folder."),
        option("backbone", "Any timm model.", metavar="NAME"),
        option("weights", "Start from: hub, none (random) or a file.", metavar="FROM"),
        *(
            [option("head", "Both branches, or FC.", type=click.Choice(HEADS))]
            if recipe.head
            else []
        ),
        option("size", "Side of the model's input."),
        option(
            "slices",
            "Slices drawn from each scan.",
            type=int,
            show_default=True if recipe.slices else "all",
        ),
        option("sampler", "How they are drawn.", type=click.Choice(list(SAMPLERS))),
        option("epochs", "Passes over the scans."),
        option("batch", f"{unit} a step, in each process."),
        option("optimizer", "SGD has momentum 0.9.", type=click.Choice(OPTIMIZERS)),
        option("lr", "Learning rate."),
        option("weight-decay", "L2 penalty."),
        option("drop-path", "Stochastic depth, where the backbone has it."),
        click.option("--augment/--no-augment", default=True),
        option("folds", "Cross-validate on the training split.", type=int),
        option("val-share", "Share held out where the store has no validation split."),
        positive_option,
        click.option("--keep-flagged", is_flag=True, help="Train on non-axial and lungless scans."),
        option("seed", "Fixes the weights, draws and held-out patients."),
        device_option,
        click.option("--full-precision", is_flag=True, help="No mixed precision on a GPU."),
        click.option(
            "--compile/--no-compile",
            default=None,
            show_default="for long runs on a GPU",
            help="Use torch.compile.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace an earlier run in --out."),
    ]

    def train(**chosen: Any) -> None:
        from train.experiment import fit
        from train.hardware import is_first_process, keep_freed_memory
        from train.scores import describe

        keep_freed_memory()
        run = fit(recipe.model, progress=True, **chosen)
        if is_first_process():
            click.echo(describe(run.metrics))
            common.tell(f"The run is in {run.folder}.")

    for add in reversed(options):
        train = add(train)
    details = "The same command resumes a run that was stopped."
    return click.command(recipe.model, cls=common.Command, help=f"{summary}\n\n{details}")(train)
