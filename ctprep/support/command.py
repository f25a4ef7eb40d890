"""What the commands of `ctprep` and `train` share: options, and errors without a traceback."""

import io
import os
import sys
from typing import Any

import click

from ctprep.errors import CtprepError

INTERRUPTED = 130
CONTEXT = {"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 100}


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "context_settings": CONTEXT})

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except CtprepError as error:
            tell(f"Error: {error}")
            ctx.exit(error.exit_status)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except OSError as error:
            tell(
                f"Error: {error.filename}: {error.strerror}"
                if error.filename
                else f"Error: {error}"
            )
            ctx.exit(2)
        except KeyboardInterrupt:
            tell("\nInterrupted. Run the same command again to go on from here.")
            ctx.exit(INTERRUPTED)


class Group(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def summaries(self) -> dict[str, str]:
        return {name: each.get_short_help_str(limit=200) for name, each in self.commands.items()}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """click would cut each summary off in the middle of its sentence."""
        with formatter.section("Commands"):
            formatter.write_dl(list(self.summaries().items()))


def tell(message: object) -> None:
    """Messages go to standard error; results alone go to standard output."""
    click.echo(message, err=True)


def refuse_existing(path: str) -> None:
    if os.path.exists(path):
        raise CtprepError(f"{path} exists and may hold your edits; delete it or name another file")


store_option = click.option("--store", default="data.zarr", metavar="STORE", help="The store.")
jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(min=1), show_default="all", help="Cores to use."
)
_INPUT_OPTIONS = [
    click.option(
        "--labels",
        metavar="FILE",
        multiple=True,
        help="CSV or xlsx: scan, and label, split, patient, centre... Repeat it to join tables.",
    ),
    click.option("--key", metavar="COLUMN", multiple=True, help="The column that names the scans."),
    click.option("--label-column", metavar="COLUMN", multiple=True, help="The column to learn."),
    click.option("--patient-column", metavar="COLUMN", multiple=True, help="It names the patient."),
    click.option(
        "--keep-column", metavar="COLUMN", multiple=True, help="Store it, though it may identify."
    ),
    click.option("--exclude", metavar="FILE", multiple=True, help="CSV or xlsx: scan and reason."),
    click.option(
        "--series",
        type=click.Choice(["all", "best"]),
        show_default="all, or as before",
        help="Every axial DICOM series, or one a study.",
    ),
    click.option(
        "--layout", metavar="PATTERN", help="What paths say, such as '{split}/{label}/{scan}'."
    ),
    click.option(
        "--single-images/--no-single-images", default=None, help="Each picture is a scan."
    ),
    click.option(
        "--orientation",
        metavar="CODE",
        help="Where slice, row and column grow, if the files do not say; IPL is the standard.",
    ),
    click.option(
        "--hu-offset", type=int, metavar="N", help="For values that are not HU: HU = value - |N|."
    ),
    click.option(
        "--skip-bad-slices", is_flag=True, help="Leave out slices that cannot be decoded."
    ),
]


def input_options(function: Any) -> Any:
    """The options that say how to read SOURCEs. Their names are keywords of `ctprep.crop`."""
    for option in reversed(_INPUT_OPTIONS):
        function = option(function)
    return function
