import click

from ctprep.cli import common


@click.command()
@common.store_option
@common.jobs_option
def verify(store: str, jobs: int | None) -> None:
    """Check every stored byte against its checksum."""
    from ctprep.store.verify import verify as verify_store
    from ctprep.summary import counted

    verdict = verify_store(store, jobs=jobs, progress=True)
    for problem in verdict.problems:
        click.echo(problem)
    found = counted(len(verdict.problems), "problem") if verdict.problems else "all intact"
    click.echo(f"Checked {counted(verdict.scans, 'scan')}: {found}.")
    if verdict.problems:
        raise SystemExit(1)
