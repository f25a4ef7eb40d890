"""`ctprep restore`: predictions, from the grid of the crop to the grid of the source."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from ctprep.errors import CtprepError, Failure, ScanError
from ctprep.export import files
from ctprep.export.folder import Job, failing_alone, output_folder
from ctprep.export.names import Matcher, name_of
from ctprep.export.predictions import listed, read_prediction, without_suffix
from ctprep.export.source_grid import SourceGrid, source_grid
from ctprep.export.summary import Summary
from ctprep.export.survey import version_of
from ctprep.store import reader
from ctprep.store.layout import digest
from ctprep.store.location import Location
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.text import some_of
from ctprep.support.workers import Workers

LABEL_TYPES = (np.uint8, np.int16, np.uint16, np.int32, np.int64)  # the smallest first


def restore(
    store: Store | Location,
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> Summary:
    """Write each prediction below `folder` to the same path below `out`, on its source's grid.

    A file's name must hold the name that `export` gave to its scan. The sources are not needed.
    """
    store = store if isinstance(store, Store) else reader.open(store)
    root, target = Path(folder).resolve(), Path(out).resolve()
    if not root.is_dir():
        raise CtprepError(f"{folder} is not a folder; give the folder that holds the predictions")
    if root == target:
        raise CtprepError(f"--out {out} holds the predictions themselves; choose another folder")
    summary = Summary(os.fspath(out), "file")
    work = _jobs(root, _matched(store, root, target, summary), summary)
    with output_folder(out, "restore", "restored", overwrite=overwrite) as written:
        outdated = [path for job in work if not written.is_current(job) for path in job.paths]
        written.require_replaceable(outdated)
        written.remove(outdated)  # so that a file which fails leaves no earlier result
        written.run(work, Workers(jobs, progress=progress), "restore", summary)
    return summary


def _matched(store: Store, root: Path, target: Path, summary: Summary) -> dict[str, Scan]:
    """The scan of each prediction. The other files enter `summary`."""
    paths, matcher = list(listed(root, target)), Matcher(store.with_retired())
    found = {path: matcher.scan_of(f"{root.name}/{path}") for path in paths if without_suffix(path)}
    scans = {path: scan for path, scan in found.items() if scan is not None}
    if not scans:
        example = f", such as {name_of(store[0])}{files.NIFTI}" if len(store) else ""
        raise CtprepError(
            f"no .nii.gz, .nii or .npy file in {root} is named after a scan of {store.path} (found "
            f"{some_of(paths) or 'no files'}). Use the names in the export's scans.csv{example}, "
            "and give the store that was exported as --store"
        )
    summary.note([p for p in paths if p not in found], "not read; only .nii.gz, .nii and .npy are")
    cause = f"the name matches no scan of {store.path}; use the names in the export's scans.csv"
    summary.failures += [Failure(path, cause) for path in found if path not in scans]
    return scans


def _jobs(root: Path, scans: dict[str, Scan], summary: Summary) -> list[Job]:
    work, remarks = [], dict[str, list[str]]()
    stems = Counter(str(without_suffix(path)).casefold() for path in scans)
    for path, scan in scans.items():
        stem = str(without_suffix(path))
        try:
            if stems[stem.casefold()] > 1:
                raise ScanError("two files would be restored under one name; rename one of them")
            if not (root / path).is_file():
                raise ScanError("it is a link to a file that is missing")
            with failing_alone():
                grid, status = source_grid(scan), (root / path).stat()
                version = digest(
                    version_of(scan), status.st_size, status.st_mtime_ns, status.st_ctime_ns
                )
        except ScanError as error:
            summary.failures.append(Failure(path, str(error)))
            continue
        write = partial(_restore, root / path, scan, grid, stem)
        work.append(Job(path, grid.paths(stem), version, scan.entry.slices, write))
        for remark in grid.remarks:
            remarks.setdefault(remark, []).append(path)
    for remark, paths in remarks.items():
        summary.note(paths, remark)
    return work


def _restore(source: Path, scan: Scan, grid: SourceGrid, stem: str, folder: Path) -> None:
    prediction = read_prediction(source, scan)
    dtype = _restored_type(prediction)
    channels = [prediction] if prediction.ndim == 3 else prediction
    paths = [folder / path for path in grid.paths(stem)]
    if grid.shape is None:
        slices = [scan.restored_slices(each.astype(dtype)) for each in channels]
        for path, *images in zip(paths, *slices, strict=True):
            turned = [grid.place(image[None])[0] for image in images]
            np.save(path, turned[0] if prediction.ndim == 3 else turned)
        return
    # Only one channel is on the source's grid at a time.
    blocks = (image for each in channels for image in grid.place(scan.restore(each.astype(dtype))))
    shape = (*prediction.shape[:-3], *grid.shape)
    if paths[0].suffix == files.NPY:
        files.write_npy(paths[0], blocks, shape)
    else:
        files.write_nifti(paths[0], blocks, shape, grid.affine)


def _restored_type(prediction: np.ndarray) -> type:
    """Programs often save labels as floats, and blending them would make up other labels."""
    if prediction.dtype.kind == "f":
        is_whole = prediction.ndim == 3 and all(
            (np.rint(each) == each).all() for each in prediction
        )
        if not is_whole or np.abs([prediction.min(), prediction.max()]).max() >= 2**31:
            return np.float32
    low, high = int(prediction.min()), int(prediction.max())
    fitting = (
        each for each in LABEL_TYPES if np.iinfo(each).min <= low <= high <= np.iinfo(each).max
    )
    return next(fitting, np.uint64)
