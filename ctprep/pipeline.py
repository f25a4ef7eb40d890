"""One scan, from its source files into the store."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ctprep.cropping import Measured, kept_slices, measure
from ctprep.errors import ScanError
from ctprep.params import Params, ReadOptions
from ctprep.quality import thumbnails
from ctprep.quality.flags import flags_of
from ctprep.sources.found import Found
from ctprep.store import layout
from ctprep.store.files import Files
from ctprep.store.records import Details, Entry
from ctprep.store.writer import remove_scan, require_same_store, write_array
from ctprep.volume import Geometry, Volume


def read_and_measure(
    scan: Found, params: Params, options: ReadOptions, *, threads: int = 1
) -> tuple[Volume, Measured]:
    if scan.problem or scan.reader is None:
        raise ScanError(scan.problem)
    volume = scan.reader.open(params.hu_window, options)
    measured = measure(volume, params, threads=threads, skip_bad_slices=options.skip_bad_slices)
    return volume, measured


@dataclass(frozen=True)
class StoreScan:
    """The work of `crop` on one scan. Workers write it themselves, and return no pixels."""

    files: Files
    params: Params
    options: ReadOptions

    def __call__(self, scan: Found, threads: int) -> Entry:
        files, size = self.files, self.params.size
        volume, measured = read_and_measure(scan, self.params, self.options, threads=threads)
        start, stop = measured.window
        require_same_store(files, self.params)
        remove_scan(files, layout.scan_key(scan.stored_id))
        pixels = kept_slices(volume, measured, size, threads=threads)
        checksums = write_array(
            files, layout.pixel_shard(scan.stored_id, stop - start, size), pixels
        )

        small = thumbnails.shrink(measured.scout)
        shard = layout.thumbnail_shard(scan.stored_id, len(small))
        shown = start + int(measured.areas[start:stop].argmax())
        preview = thumbnails.preview(volume.stored(int(measured.indices[shown])))
        volume.release()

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
            checksums=checksums,
            thumbnail_checksums=write_array(files, shard, small),
            preview={"slice": shown, "jpeg": preview},
        )
        entry = scan.describe(self._entry(scan, volume, measured, details, small))
        if scan.alias:
            names = [f"file {index + 1}" for index in measured.indices.tolist()]
            details = replace(details, files=names, skipped=["unreadable"] * len(details.skipped))
        ome = layout.image_metadata(entry.id, *_voxel_size(measured, geometry, size))
        layout.write_scan_record(files, entry, details, ome)
        return entry

    def _entry(
        self, scan: Found, volume: Volume, measured: Measured, details: Details, small: np.ndarray
    ) -> Entry:
        image_pixels = measured.shapes.prod(axis=1)
        box_pixels = _box_sizes(measured.boxes).prod(axis=1)
        areas = measured.areas
        return Entry(
            id=scan.id,
            source=scan.source,
            path=scan.path,
            fingerprint=scan.fingerprint,
            params=layout.params_digest(self.params),
            content=layout.digest(details.checksums),
            slices=len(areas),
            shape=list(Counter(map(tuple, details.shapes)).most_common(1)[0][0]),
            window=list(measured.window),
            area_share=float(areas[slice(*measured.window)].sum() / areas.sum())
            if areas.any()
            else 1.0,
            image_pixels=int(image_pixels.sum()),
            box_pixels=int(box_pixels.sum()),
            shares_removed=float((1 - box_pixels / image_pixels).sum()),
            hu_offset=volume.hu_offset,
            signature=thumbnails.signature(small, areas),
            flags=flags_of(measured, is_axial=volume.geometry is not None) | volume.flags,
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
