import click

from ctprep.support import command


@click.command()
@click.argument("folder")
@command.store_option
@click.option("--out", metavar="DIR", required=True, help="The folder for the restored files.")
@click.option("--overwrite", is_flag=True, help="Replace files that restore did not write.")
@command.jobs_option
def restore(folder: str, store: str, out: str, overwrite: bool, jobs: int | None) -> None:
    """Put the predictions in FOLDER on the grids of their source files.

    They are .nii.gz, .nii or .npy files, named as `ctprep export` names the scans.
    """
    from ctprep.export import restore as restore_folder
    from ctprep.support.memory import keep_freed

    keep_freed()
    summary = restore_folder(store, folder, out, overwrite=overwrite, jobs=jobs, progress=True)
    command.tell(summary)
    if summary.failures:
        raise SystemExit(1)
