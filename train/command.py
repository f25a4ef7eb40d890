"""What the commands share, and the command line of the models. It needs no torch."""

from typing import Any

import click

from ctprep import CtprepError
from ctprep.sampling import SAMPLERS
from ctprep.support import command as common
from ctprep.support.extras import require
from ctprep.support.memory import keep_freed
from ctprep.support.windows import WINDOWS
from train.models.settings import CUSTOM, FOR_VOLUMES, HEADS, LABEL, OPTIMIZERS, RECIPES, TRACKERS
from train.runs.files import CHECKPOINTS
from train.scoring.metrics import THRESHOLD

# By default glibc unmaps each freed tensor, and faulting the pages back in slows a CPU step.
FREED_BYTES_KEPT = 2**31 - 1
COMMANDS = {
    "e2d": "Train E2D, a classifier of single slices.",
    "ctnet": "Train CTNet on stacks of slices.",
    "baseline": "Train the CNN-RNN baseline on whole scans.",
    "custom": "Train a network of your own, on slices or volumes.",
    "evaluate": "Score runs on held-out or external scans.",
    "predict": "Give each scan a probability.",
    "explain": "Draw Grad-CAM++ for a scan.",
    "export": "Write a run as an ONNX file.",
    "ablate": "Rebuild the papers' result tables.",
}


def exit_unless_installed() -> None:
    """A command module calls this before its imports that need torch."""
    try:
        require("train", "torch", "timm", "accelerate", "safetensors")
    except CtprepError as error:
        common.tell(f"Error: {error}")
        raise SystemExit(error.exit_status) from None


class Command(common.Command):
    def invoke(self, ctx: click.Context) -> Any:
        exit_unless_installed()
        keep_freed(FREED_BYTES_KEPT)
        return super().invoke(ctx)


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
    show_default=str(THRESHOLD),
    help="For yes or no: the lowest probability that counts as positive.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace result files in --out that ctprep did not write."
)
checkpoint_option = click.option(
    "--checkpoint",
    "checkpoints",
    type=click.Choice(CHECKPOINTS),
    multiple=True,
    show_default="best-auc; with folds, best-f1 too",
    help="Repeat it to average several.",
)
model_option = click.option(
    "--model", metavar="MODULE:FACTORY", help="For a run of train.custom: the same as it was given."
)


def training_command(model: str) -> click.Command:
    recipe = RECIPES[model]

    def option(name: str, text: str, **more: Any) -> Any:
        default = getattr(recipe, name.replace("-", "_"))
        if model == CUSTOM and name in FOR_VOLUMES:
            more = {"type": type(default), **more}
            more["show_default"] = f"{default}; {FOR_VOLUMES[name]} with --volumes"
            default = None
        return click.option(f"--{name}", default=default, help=text, **more)

    unit = {"e2d": "Slices", CUSTOM: "Slices or volumes"}.get(model, "Scans")
    if model == CUSTOM:
        network = [
            click.option(
                "--model",
                metavar="MODULE:FACTORY",
                required=True,
                help="Takes (channels, outputs), and returns a torch.nn.Module.",
            ),
            click.option("--volumes", is_flag=True, help="It takes (batch, channels, z, y, x)."),
        ]
    else:
        network = [
            option("backbone", "Any timm model.", metavar="NAME"),
            option("weights", "Start from: hub, none (random) or a file.", metavar="FROM"),
            option("drop-path", "Stochastic depth, where the backbone has it."),
        ]
    if recipe.head:
        network.append(option("head", "Both branches, or FC.", type=click.Choice(HEADS)))
    options = [
        common.store_option,
        click.option("--out", metavar="RUN", show_default=f"runs/{model}", help="Folder."),
        click.option(
            "--target",
            metavar="COLUMN",
            multiple=True,
            show_default=LABEL,
            help="The column to learn. Repeat it for yes/no columns; '*' is all of those.",
        ),
        click.option(
            "--hu-window",
            metavar="NAME|LOW,HIGH",
            multiple=True,
            help=f"On an --hu store, a channel each: {', '.join(WINDOWS)}, or a range.",
        ),
        *network,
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
        click.option(
            "--log",
            type=click.Choice(TRACKERS),
            multiple=True,
            help="Send each epoch's scores there.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace an earlier run in --out."),
    ]

    def train(**chosen: Any) -> None:
        from train.engine.fit import fit
        from train.engine.hardware import is_first_process
        from train.models.custom import import_factory
        from train.scoring.tables import describe

        given = {name: value for name, value in chosen.items() if value is not None}
        network = import_factory(given.pop("model")) if model == CUSTOM else model
        run = fit(network, progress=True, **given)
        if is_first_process():
            click.echo(describe(run.metrics))
            common.tell(f"The run is in {run.folder}.")

    for add in reversed(options):
        train = add(train)
    details = "The same command resumes a run that was stopped."
    return click.command(model, cls=Command, help=f"{COMMANDS[model]}\n\n{details}")(train)
