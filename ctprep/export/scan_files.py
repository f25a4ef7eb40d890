"""The files of one exported scan: their names, and how they are written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ctprep.export import files
from ctprep.export.folder import Job
from ctprep.export.labels import Labels
from ctprep.export.survey import Facts, block_indices, exported_affine
from ctprep.store.layout import digest
from ctprep.store.scan import Scan
from ctprep.volume import Window

SUFFIXES = {"nifti": files.NIFTI, "nnunet": files.NIFTI, "npy": files.NPY, "png": ""}


@dataclass(frozen=True)
class ScanFiles:
    """Paths lie below the output folder. With the format png, each is a folder of slices."""

    scan: Scan
    format: str
    hu_window: Window | None
    image: str
    masks: dict[str, str] = field(default_factory=dict)  # the path of each mask
    label_map: tuple[str, Labels] | None = None  # nnU-Net's, with its path

    def job(self, facts: Facts) -> Job:
        paths = [self.image, *self.masks.values(), *(self.label_map or [])[:1]]
        if self.format == "png":
            paths = [f"{path}/{name}" for path in paths for name in files.png_names(len(self.scan))]
        labels = self.label_map and (self.label_map[1].of_value, self.label_map[1].later_mask_wins)
        version = digest(facts.version, self.hu_window, self.masks, labels)
        return Job(self.scan.id, paths, version, len(self.scan), self.write)

    def write(self, folder: Path) -> None:
        scan = self.scan
        if self.label_map:  # first, since overlapping masks fail the scan
            self._write(folder / self.label_map[0], self.label_map[1].blocks(scan))
        for mask, path in self.masks.items():
            self._write(folder / path, (scan.read_mask(mask, each) for each in block_indices(scan)))
        pixels = (scan.read(each, hu_window=self.hu_window) for each in block_indices(scan))
        self._write(folder / self.image, pixels, png_offset=files.PNG_HU_OFFSET)

    def _write(self, path: Path, blocks: Iterator[np.ndarray], png_offset: int = 0) -> None:
        scan = self.scan
        if self.format == "png":
            files.write_pngs(path, blocks, len(scan), png_offset)
        elif self.format == "npy":
            files.write_npy(path, blocks, scan.shape)
        else:
            affine, is_nominal = exported_affine(scan), scan.geometry is None
            files.write_nifti(path, blocks, scan.shape, affine, is_nominal=is_nominal)
