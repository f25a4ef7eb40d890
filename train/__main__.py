"""`ctprep-train COMMAND`: the same as `python -m train.COMMAND`, which a train.py can shadow."""

from importlib import import_module

import click

from ctprep.support.command import Group
from train.command import COMMANDS, exit_unless_installed


class LateGroup(Group):
    """Imports torch only once a command is chosen."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        exit_unless_installed()
        return import_module(f"train.{name}").main

    def summaries(self) -> dict[str, str]:
        return COMMANDS


@click.group(cls=LateGroup)
def main() -> None:
    """Train and apply classifiers on a ctprep store. For research, not diagnosis."""


if __name__ == "__main__":
    main()
