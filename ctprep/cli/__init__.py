"""The `ctprep` command. Each module imports its work late, so that --help stays instant."""

import click

from ctprep import __version__
from ctprep.cli import check, crop, demo, export, manifest, report, restore, stats, verify
from ctprep.support.command import Group


@click.group(
    cls=Group,
    commands=[
        demo.demo,
        manifest.manifest,
        crop.crop,
        stats.stats,
        check.check,
        report.report,
        export.export,
        restore.restore,
        verify.verify,
    ],
)
@click.version_option(__version__, prog_name="ctprep")
def main() -> None:
    """Crop chest CT scans into a Zarr store. For research, not diagnosis."""
