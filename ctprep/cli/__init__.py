"""The `ctprep` command. Each module imports its work late, so that --help stays instant."""

import atexit
import gc
import os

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
@click.pass_context
def main(context: click.Context) -> None:
    """Crop chest CT scans into a Zarr store. For research, not diagnosis."""
    # BLAS's idle threads spin as NumPy loads, and would keep workers from being forked.
    if context.invoked_subcommand not in ("check", "report"):  # which multiply large matrices
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Little garbage here has cycles, so looking for it during imports and at exit wastes time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
