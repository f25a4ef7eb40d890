"""One scan, from its source files into the store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ctprep.build.plan import ScanToCrop
from ctprep.build.reading import read_and_measure
from ctprep.errors import ScanError
from ctprep.masks.annotations import Point
from ctprep.masks.crop_to import cropped_to
from ctprep.masks.on_grid import GridMask
from ctprep.methods import thumbnails
from ctprep.methods.flags import box_cut, flags_of, most_cut_slice
from ctprep.methods.grid_flags import shape_cut
from ctprep.methods.gridding import choose_grid
from ctprep.methods.in_memory import MeasuredScan
from ctprep.store.files import Files
from ctprep.store.records import Details, Entry, Root
from ctprep.store.writer import ScanCommit
from ctprep.support.text import counted

MOST_LABELS_NAMED = 5


@dataclass(frozen=True)
class StoreScan:
    """The work of `crop` on one scan. Workers write it themselves, and return no pixels."""

    files: Files
    root: Root

    def __call__(self, task: ScanToCrop, threads: int) -> Entry:
        params, annotations = self.root.params, task.annotations
        if params.crop_to and params.crop_to not in (mask.name for mask in annotations.masks):
            raise ScanError(f"it has no mask {params.crop_to} for --crop-to; leave it out")
        volume, measured = read_and_measure(task.scan, params, task.options, threads=threads)
        if annotations.points and volume.geometry is None:
            raise ScanError("it has points, but its files give no positions in millimetres")
        flags = flags_of(measured, volume)
        source_masks = {mask.name: mask.read(volume) for mask in annotations.masks}
        if params.crop_to:
            measured = cropped_to(
                measured, source_masks[params.crop_to], volume.geometry, spatial=params.spatial
            )
            flags.pop("box-cuts-lung", None)
        scan = MeasuredScan(task.scan.id, volume, measured, params)
        masks = {name: GridMask(m, measured.indices, scan.grid) for name, m in source_masks.items()}
        small = thumbnails.shrink(measured.small)

        lung_cut, flags = _after_grid(scan, flags)
        entry = replace(_entry(task, scan, small), lung_cut=round(lung_cut, 4))
        entry = replace(
            entry, masks={name: {"dtype": m.dtype.name} | m.figures() for name, m in masks.items()}
        )
        commit = ScanCommit(self.files, params, entry)
        commit.write([scan.all_slices(threads), small, *(masks[n].slices() for n in sorted(masks))])
        details = _details(task, scan, flags, anonymous=self.root.anonymous)
        flags |= _mask_flags(entry, masks) | _point_flags(annotations.points, scan)
        entry = commit.finish(details, scan.grid, flags)
        volume.release()
        return entry


def _details(
    task: ScanToCrop, scan: MeasuredScan, flags: dict[str, str], *, anonymous: bool
) -> Details:
    measured, geometry = scan.measured, scan.geometry
    shown = scan.window[0] + int(scan.areas[slice(*scan.window)].argmax())
    if "box-cuts-lung" in flags:
        shown = most_cut_slice(measured)
    indices = measured.indices.tolist()
    projections = thumbnails.projections(measured.small) if len(indices) > 1 else None
    return Details(
        boxes=measured.boxes.tolist(),
        areas=measured.areas.tolist(),
        shapes=measured.shapes.tolist(),
        files=[f"file {i + 1}" if anonymous else scan.volume.files[i] for i in indices],
        skipped=["unreadable"] * len(measured.skipped) if anonymous else measured.skipped,
        geometry=geometry.to_dict() if geometry else None,
        preview={"slice": shown, "jpeg": thumbnails.preview(scan.whole_slice(shown))},
        projections=None if projections is None else thumbnails.to_text(projections),
        grid=scan.grid.record(),
        file_grid=asdict(scan.volume.file_grid.skipping(indices, len(scan.volume.files))),
        points=[[list(point.position), point.columns] for point in task.annotations.points],
    )


def _entry(task: ScanToCrop, scan: MeasuredScan, small: np.ndarray) -> Entry:
    measured, areas = scan.measured, scan.areas
    image_pixels = measured.shapes.prod(axis=1)
    box_pixels = (measured.boxes[:, 1::2] - measured.boxes[:, ::2]).prod(axis=1)
    return Entry(
        **task.described,
        fingerprint=task.scan.fingerprint,
        annotations=task.annotations.fingerprint,
        slices=len(areas),
        shape=list(Counter(map(tuple, measured.shapes.tolist())).most_common(1)[0][0]),
        stored_shape=None if scan.params.size else list(scan.shape),
        window=list(scan.window),
        area_share=float(areas[slice(*scan.window)].sum() / areas.sum()) if areas.any() else 1.0,
        image_pixels=int(image_pixels.sum()),
        box_pixels=int(box_pixels.sum()),
        shares_removed=float((1 - box_pixels / image_pixels).sum()),
        hu_offset=scan.volume.hu_offset,
        orientation=scan.volume.orientation and (task.options.orientation or ""),
        signature=thumbnails.signature(small, areas),
    )


def _after_grid(scan: MeasuredScan, flags: dict[str, str]) -> tuple[float, dict[str, str]]:
    """`Entry.lung_cut`, and the flags of the scan as it is stored."""
    params = scan.params
    by_box = box_cut(scan.measured) if "box-cuts-lung" in flags else 0.0
    if isinstance(params.spacing, tuple):  # resampling has put the slices straight
        flags = {kind: detail for kind, detail in flags.items() if kind != "tilt"}
    if params.shape is None or params.crop_to:
        return by_box, flags
    uncut = choose_grid(scan.boxes, scan.window, scan.geometry, replace(params, shape=None))
    by_shape, flag = shape_cut(scan.measured, scan.grid, uncut)
    return 1 - (1 - by_box) * (1 - by_shape), flags | flag


def _mask_flags(entry: Entry, masks: dict[str, GridMask]) -> dict[str, str]:
    losses = []
    for name, figures in entry.masks.items():
        if figures["cut"] > 0:
            losses.append(f"{100 * figures['cut']:.3g}% of the mask {name} is cut off")
        lost, is_all = masks[name].lost_labels()
        if lost and is_all and figures["cut"] < 1:
            losses.append(f"all of the mask {name} falls between the stored voxels")
        elif lost and not is_all:
            values = ", ".join(map(str, lost[:MOST_LABELS_NAMED]))
            values += " and more" * (len(lost) > MOST_LABELS_NAMED)
            losses.append(f"no stored voxel of the mask {name} has its value {values}")
    return {"mask-cut": "; ".join(losses)} if losses else {}


def _point_flags(points: Sequence[Point], scan: MeasuredScan) -> dict[str, str]:
    if not points:
        return {}
    places = scan.grid.from_patient(np.array([point.position for point in points]))
    if not len(cut := places[~scan.grid.holds(places)]):
        return {}
    in_source, ends = scan.grid.to_source(cut) + 0.5, (len(scan.areas), *scan.volume.shape)
    beyond = np.count_nonzero(((in_source < 0) | (in_source > ends)).any(axis=1))
    detail = f"the crop leaves out {len(cut):,} of its {counted(len(points), 'point')}"
    return {"point-cut": detail + f", with {beyond:,} outside the whole scan" * bool(beyond)}
