import click

from ctprep.support import command

FORMATS = ("table", "markdown", "latex", "csv", "json")


@click.command()
@command.store_option
@click.option("--format", "style", type=click.Choice(FORMATS), default="table")
@click.option("--by", metavar="COLUMN", help="Group by label, split, patient or a label column.")
@click.option(
    "--compare",
    metavar="FILE",
    help="Set beside each row that of `cov19-ct-db` (published), or of a saved --format json.",
)
@click.option(
    "--plot",
    metavar="[FILE]",
    is_flag=False,
    flag_value="stats.png",
    help="Draw lung area against position, and the lengths.  [default FILE: stats.png]",
)
@click.option("--masks", is_flag=True, help="List the volume of each scan's masks instead.")
def stats(
    store: str, style: str, by: str | None, compare: str | None, plot: str | None, masks: bool
) -> None:
    """Print what cropping removed (Table 1), and count scans and slices (Table 2)."""
    import ctprep
    from ctprep.stats.tables import render_stats
    from ctprep.support.text import counted

    opened = ctprep.open(store)
    click.echo(render_stats(opened, style, by=by, compare=compare, masks=masks))
    if opened.retired:
        command.tell(
            f"Left out {counted(len(opened.retired), 'scan')}: gone, excluded or unreadable."
        )
    if plot:
        from ctprep.stats.plot import plot_stats

        plot_stats(opened, plot)
        command.tell(f"Wrote {plot}.")
