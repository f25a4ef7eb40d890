"""The report's pictures. A page on a disk may not fetch files, but it may load scripts and images.

part-N.js   for some scans: the views of each source, its area curve, and which slices are shown
N-K.jpg     sheet K of scan N: some of its stored slices, one above the other
masks-N.js  the outlines of scan N's masks on those slices
"""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ctprep import sampling
from ctprep.errors import DamagedScanError
from ctprep.methods import thumbnails
from ctprep.params import STANDARD_WINDOW
from ctprep.store import views
from ctprep.store.scan import Scan
from ctprep.store.views import EXTENT, Shadow, View
from ctprep.support.atomic import write_atomically

SCANS_A_PART, SLICES_A_SHEET = 20, 24
SIDE = 256
JPEG_BLOCK = 8  # slices of a sheet that shared a block would blur into each other
KDS_PICKS = 16


@dataclass(frozen=True)
class PartWriter:
    folder: Path
    all_slices: bool

    def shown(self, slices: int) -> int:
        return slices if self.all_slices else min(slices, SLICES_A_SHEET)

    def __call__(self, part: tuple[int, list[Scan]], _threads: int) -> dict[str, str]:
        """Takes the first scan's number and the scans. Returns the cause for each damaged one."""
        start, scans = part
        records: list[dict[str, Any] | None] = []
        damaged = {}
        for number, scan in enumerate(scans, start):
            try:
                # A scan keeps what it has read, which a copy lets go of.
                records.append(self._write_scan(number, copy.copy(scan)))
            except DamagedScanError as error:
                records.append(None)
                damaged[scan.id] = str(error)
        self._write_script(f"part-{start // SCANS_A_PART}", records)
        return damaged

    def _write_script(self, name: str, value: Any) -> None:
        script = f'loaded("{name}",{json.dumps(value, separators=(",", ":"))})'
        write_atomically(self.folder / f"{name}.js", [script.encode()])

    def _write_scan(self, number: int, scan: Scan) -> dict[str, Any]:
        details, grid, points = scan.details(), scan.grid, views.point_indices(scan.points)
        shadows = {name: Shadow.of(scan.read_mask(name)) for name in scan.masks}
        by_size = sorted(shadows.values(), key=lambda shadow: shadow.front.sum())
        wanted = [
            *np.rint(points[grid.holds(points), 0]).astype(int).tolist(),
            *(shadow.widest_slice for shadow in by_size if shadow.front.any()),
            views.nearest_slice(grid, details.preview["slice"]),
        ]
        kept = np.arange(len(scan))[grid.filled[0]]
        chosen = _chosen(kept, wanted, self.shown(len(kept)))
        for sheet, start in enumerate(range(0, len(chosen), SLICES_A_SHEET)):
            picture = _sheet(scan, chosen[start : start + SLICES_A_SHEET])
            write_atomically(self.folder / f"{number}-{sheet}.jpg", [picture])
        if scan.masks:
            outlines = [[*map(_mask_path, scan.read_mask(name, chosen))] for name in scan.masks]
            self._write_script(f"masks-{number}", outlines)

        def depths(z: np.ndarray) -> list[float]:
            return list(views.source_depths(grid, z).round(1).tolist())

        areas, (_, down, right) = np.array(details.areas), grid.scale
        on_slices = EXTENT * (points[:, [2, 1]] + 0.5) / scan.shape[:0:-1]
        return {
            "views": [
                *map(_view, views.source_views(grid, details, scan.thumbnails, shadows, points))
            ],
            "areas": (100 * areas // max(1, areas.max())).tolist(),
            "window": depths(kept[[0, -1]] + [-0.5, 0.5]),
            "picks": depths(np.unique(sampling.kds(scan.kept_areas, KDS_PICKS, 0))),
            "slices": chosen.tolist(),
            "depths": depths(chosen),
            "opening": int(np.abs(chosen - wanted[0]).argmin()),
            "aspect": 1 if scan.params.size else scan.shape[1] * down / (scan.shape[2] * right),
            "masks": scan.masks,
            "points": np.rint(np.column_stack([points[:, 0], on_slices])).astype(int).tolist(),
        }


def _chosen(kept: np.ndarray, wanted: list[int], count: int) -> np.ndarray:
    """`count` evenly spaced slices. Up to half give way to the nearest of `wanted`; no end does."""
    chosen = kept[np.linspace(0, len(kept) - 1, count).round().astype(int)]
    fixed = {0, count - 1}
    for z in list(dict.fromkeys(wanted))[: SLICES_A_SHEET // 2]:
        order = np.abs(chosen - z).argsort().tolist()
        place = next(place for place in order if chosen[place] == z or place not in fixed)
        chosen[place] = z
        fixed.add(place)
    return np.sort(chosen)


def _sheet(scan: Scan, chosen: np.ndarray) -> bytes:
    scale = min(1, SIDE / scan.size)
    rows, columns = (JPEG_BLOCK * max(1, round(n * scale / JPEG_BLOCK)) for n in scan.shape[1:])
    images = scan.read(chosen, hu_window=STANDARD_WINDOW if scan.params.hu else None)
    return thumbnails.to_jpeg(np.vstack([cv2.resize(image, (columns, rows)) for image in images]))


def _mask_path(mask: np.ndarray) -> str:
    """Each value of the mask gets its own outline."""
    lines = (line for value in np.unique(mask[mask != 0]) for line in views.contours(mask == value))
    return _path([views.simplified(EXTENT * (line + 0.5) / mask.shape[::-1]) for line in lines])


def _path(outlines: list[np.ndarray]) -> str:
    """In SVG's notation."""
    return "".join(f"M{' '.join(map(str, outline.ravel().tolist()))}Z" for outline in outlines)


def _view(view: View) -> dict[str, Any]:
    return {
        "title": view.title,
        "jpeg": view.jpeg,
        "aspect": round(view.aspect, 3),
        "crop": _path([view.crop]),
        "masks": [*map(_path, view.masks.values())],
        "points": view.points.tolist(),
    }
