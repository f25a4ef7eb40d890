"""`ctprep export`: plan every file, remove the outdated ones, and write the missing ones."""

import os
from collections.abc import Sequence

from ctprep.errors import CtprepError, Failure
from ctprep.export import nnunet
from ctprep.export.files import NIFTI, PNG_HU_OFFSET
from ctprep.export.folder import Job, OutputFolder, output_folder
from ctprep.export.names import mask_folders, name_of
from ctprep.export.scan_files import SUFFIXES, ScanFiles
from ctprep.export.summary import Summary
from ctprep.export.survey import Facts, Survey
from ctprep.export.tables import POINTS, SCANS, tables
from ctprep.quality.patients import patient_groups
from ctprep.store import reader
from ctprep.store.location import Location
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support import windows
from ctprep.support.text import some_of
from ctprep.support.workers import Workers
from ctprep.volume import Window

SURVEYED_SLICES_WORTH_WORKERS = 20_000


def export(
    store: Store | Location,
    out: str | os.PathLike[str],
    *,
    format: str = "nifti",
    masks: str | Sequence[str] = (),
    missing_as_empty: bool = False,
    hu_window: str | Window | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> Summary:
    """Write the store's scans to the folder `out`, or bring an earlier export there up to date.

    `format` is "nifti", "nnunet", "npy" or "png". A scan that cannot be exported is listed in the
    summary's `failures`, and the others are written.
    """
    store = store if isinstance(store, Store) else reader.open(store)
    masks = [masks] if isinstance(masks, str) else list(dict.fromkeys(masks))
    window = None if hu_window is None else windows.hu_window(hu_window)
    _check_options(store, format, window, missing_as_empty)
    workers, summary = Workers(jobs, progress=progress), Summary(os.fspath(out), "scan")
    survey = Survey(masks, SUFFIXES[format] == NIFTI, format == "nnunet")
    facts = _surveyed(list(store), survey, workers, summary)
    patients, dataset = patient_groups(store), None
    if format == "nnunet":
        dataset = nnunet.Dataset(
            [*store], facts, patients, masks, missing_as_empty=missing_as_empty
        )
    planned = dataset.files(window) if dataset else _plain_files(store, facts, format, window)
    work = [each.job(facts[each.scan.id]) for each in planned]
    index_names = [SCANS, *[POINTS] * any(each.points for each in facts.values())]
    is_hu = store.params.hu and window is None

    with output_folder(out, "export", format, overwrite=overwrite) as folder:
        if not overwrite:
            _require_same_export(folder, store, format)
        if dataset:
            index_names += [nnunet.SPLITS, nnunet.DATASET]
            nnunet.require_no_other_cases(folder, [path for job in work for path in job.paths])
        _clear(folder, work, index_names, summary)
        folder.run(work, workers, "export", summary)

        done = {*summary.written, *summary.unchanged}
        exported = [each for each in planned if each.scan.id in done]
        texts = tables(exported, facts, patients, dataset.folds(exported) if dataset else [])
        texts |= dataset.documents(exported, is_hu=is_hu) if dataset else {}
        folder.remove([name for name in index_names if name not in texts])
        for name, text in texts.items():
            folder.write_text(name, text)

    if survey.needs_affine:
        summary.note(
            [each.scan.id for each in exported if not facts[each.scan.id].has_geometry],
            "the source gives no position or voxel size, so the NIfTI header gives only the "
            "directions. Programs will take each voxel as 1 mm wide, which is not its real size",
        )
    if format == "png" and is_hu:
        summary.notes.append(
            f"The pictures have 16 bits, and hold HU + {PNG_HU_OFFSET}. For 8 bits, pass "
            "--hu-window lung."
        )
    if dataset:
        dataset.explain(exported, summary)
    return summary


def _check_options(store: Store, format: str, window: Window | None, as_empty: bool) -> None:
    if format not in SUFFIXES:
        raise CtprepError(f"the format must be one of {', '.join(SUFFIXES)}, not {format!r}")
    if as_empty and format != "nnunet":
        raise CtprepError("--missing-as-empty applies only to --format nnunet")
    if window and not store.params.hu:
        raise CtprepError(
            f"{store.path} holds 8-bit pixels, so --hu-window cannot apply; leave it out, or crop "
            "with --hu into a new store"
        )
    if not len(store):
        raise CtprepError(f"{store.path} holds no scan to export")


def _surveyed(
    scans: list[Scan], survey: Survey, workers: Workers, summary: Summary
) -> dict[str, Facts]:
    """The facts of each scan that can be exported. The others enter `summary` as failures."""
    if survey.masks:
        _require_masks(scans, survey.masks)
    weights, facts = [len(scan) for scan in scans], {}
    outcomes = workers.run(survey, scans, weights, "plan", "slices", SURVEYED_SLICES_WORTH_WORKERS)
    for position, found, cause in sorted(outcomes):
        if cause is None:
            facts[scans[position].id] = found
        else:
            summary.failures.append(Failure(scans[position].id, cause))
    if not facts:  # an earlier export is worth more than an empty one
        raise CtprepError("no scan can be exported. {}: {}".format(*summary.failures[0]))
    return facts


def _require_masks(scans: list[Scan], masks: Sequence[str]) -> None:
    known = sorted({mask for scan in scans for mask in scan.masks})
    if unknown := [mask for mask in masks if mask not in known]:
        advice = f"choose from {some_of(known, 20)}" if known else "crop with --masks or --roi"
        raise CtprepError(f"no scan has a mask named {unknown[0]}; {advice}")


def _plain_files(
    store: Store, facts: dict[str, Facts], format: str, window: Window | None
) -> list[ScanFiles]:
    folders = mask_folders({mask for each in facts.values() for mask in each.masks})
    planned = []
    for scan_id, each in facts.items():
        name = name_of(store[scan_id]) + SUFFIXES[format]
        masks = {mask: f"masks/{folders[mask]}/{name}" for mask in each.masks}
        planned.append(ScanFiles(store[scan_id], format, window, f"images/{name}", masks))
    return planned


def _require_same_export(folder: OutputFolder, store: Store, format: str) -> None:
    """A mistaken --out must not remove another export."""
    records = [record for record in folder.intact.values() if "/" in record.path]
    if formats := {record.kind for record in records} - {format}:
        found = f"an export in the format {min(formats)}"
    elif records and not any(r.name in store or r.name in store.retired for r in records):
        found = "the export of other scans"
    else:
        return
    raise CtprepError(
        f"{folder.path} holds {found}; choose another --out, or pass --overwrite to replace it"
    )


def _clear(folder: OutputFolder, work: list[Job], index_names: list[str], summary: Summary) -> None:
    """Remove all that is outdated. The tables go too, so an unfinished export has none."""
    wanted = {path for job in work for path in job.paths}.union(index_names)
    outdated = [path for job in work if not folder.is_current(job) for path in job.paths]
    unwanted = folder.written() - wanted
    folder.require_replaceable([*index_names, *outdated, *unwanted])
    if outdated or unwanted:
        folder.remove([*reversed(index_names), *outdated, *unwanted])
    summary.removed = len(unwanted)
