"""One scan, from its source files into the store."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ctprep.build.plan import ScanToCrop
from ctprep.build.reading import read_and_measure
from ctprep.methods import thumbnails
from ctprep.methods.crop import Measured, kept_slices
from ctprep.methods.flags import flags_of
from ctprep.store.files import Files
from ctprep.store.records import Details, Entry, Root
from ctprep.store.writer import commit_scan
from ctprep.volume import Geometry, Volume


@dataclass(frozen=True)
class StoreScan:
    """The work of `crop` on one scan. Workers write it themselves, and return no pixels."""

    files: Files
    root: Root

    def __call__(self, task: ScanToCrop, threads: int) -> Entry:
        params, size = self.root.params, self.root.params.size
        volume, measured = read_and_measure(task.scan, params, task.options, threads=threads)
        start, stop = measured.window
        small = thumbnails.shrink(measured.small)
        shown = start + int(measured.areas[start:stop].argmax())
        preview = thumbnails.preview(volume.stored(int(measured.indices[shown])))

        geometry = volume.geometry
        if geometry is not None:
            geometry = Geometry(geometry.positions[measured.indices], geometry.down, geometry.right)
        details = Details(
            boxes=measured.boxes.tolist(),
            areas=measured.areas.tolist(),
            shapes=measured.shapes.tolist(),
            files=[volume.files[index] for index in measured.indices.tolist()],
            skipped=measured.skipped,
            geometry={name: v.tolist() for name, v in vars(geometry).items()} if geometry else None,
            preview={"slice": shown, "jpeg": preview},
        )
        entry = _entry(task, volume, measured, small)
        if self.root.anonymous:
            names = [f"file {index + 1}" for index in measured.indices.tolist()]
            details = replace(details, files=names, skipped=["unreadable"] * len(details.skipped))
        pixels = kept_slices(volume, measured, size, threads=threads)
        scale = _voxel_size(measured, geometry, size)
        entry = commit_scan(self.files, params, entry, details, pixels, small, scale)
        volume.release()
        return entry


def _entry(task: ScanToCrop, volume: Volume, measured: Measured, small: np.ndarray) -> Entry:
    image_pixels = measured.shapes.prod(axis=1)
    box_pixels = _box_sizes(measured.boxes).prod(axis=1)
    areas = measured.areas
    return Entry(
        **task.described,
        fingerprint=task.scan.fingerprint,
        slices=len(areas),
        shape=list(Counter(map(tuple, measured.shapes.tolist())).most_common(1)[0][0]),
        window=list(measured.window),
        area_share=float(areas[slice(*measured.window)].sum() / areas.sum())
        if areas.any()
        else 1.0,
        image_pixels=int(image_pixels.sum()),
        box_pixels=int(box_pixels.sum()),
        shares_removed=float((1 - box_pixels / image_pixels).sum()),
        hu_offset=volume.hu_offset,
        orientation=volume.orientation and (task.options.orientation or ""),
        signature=thumbnails.signature(small, areas),
        flags=flags_of(measured, volume),
    )


def _box_sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 1::2] - boxes[:, ::2]


def _voxel_size(
    measured: Measured, geometry: Geometry | None, size: int
) -> tuple[list[float], list[str | None]]:
    """The scale and unit of each stored axis. Where the boxes differ, it is that of the mean."""
    rows, columns = (_box_sizes(measured.boxes[slice(*measured.window)]).mean(0) / size).tolist()
    if geometry is None:
        return [1.0, rows, columns], [None] * 3
    between, down, right = geometry.spacing
    return [between or 1.0, rows * down, columns * right], ["millimeter"] * 3
