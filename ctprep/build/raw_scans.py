"""Scans cropped straight from their files, with no store: what prediction on raw scans reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ctprep.build.inputs import Sources, find_inputs
from ctprep.build.reading import read_and_measure
from ctprep.errors import Failure
from ctprep.metadata.describe import Metadata
from ctprep.metadata.options import InputOptions
from ctprep.methods.crop import Measured, resize_box
from ctprep.methods.flags import flags_of
from ctprep.params import Params
from ctprep.sources.scan import SourceScan
from ctprep.support.workers import Workers, attempt
from ctprep.volume import Volume


class RawScan:
    """A cropped scan in memory. It gives the same pixels as the `Scan` that a store would."""

    def __init__(
        self, scan_id: str, metadata: Metadata, volume: Volume, measured: Measured, size: int
    ) -> None:
        self.id, self.label, self.split, self.size = scan_id, metadata.label, metadata.split, size
        self.boxes, self.areas, self.window = measured.boxes, measured.areas, measured.window
        self._volume, self._measured = volume, measured
        self.flags = flags_of(measured, volume)

    def __len__(self) -> int:
        return self.window[1] - self.window[0]

    @property
    def kept_areas(self) -> np.ndarray:
        return self.areas[slice(*self.window)]

    def iter_slices(self, indices: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        """Kept slices. Only those asked for are resized."""
        for index in indices:
            yield resize_box(self._volume, self._measured, range(*self.window)[index], self.size)

    def source_slice(self, index: int) -> np.ndarray:
        """The whole slice that kept slice `index` was cut from."""
        return self._volume.stored(int(self._measured.indices[range(*self.window)[index]]))


class RawScans:
    """The scans in `source`, each read and cropped as iteration reaches it.

    `inputs` are the options of `ctprep.crop` that describe the source. Scans that cannot be read
    are listed in `failures`.
    """

    def __init__(
        self,
        source: Sources,
        params: Params | None = None,
        *,
        jobs: int | None = None,
        **inputs: Any,
    ) -> None:
        self._params = params or Params()
        workers = Workers(jobs)
        self._threads = workers.count
        self._inputs = find_inputs(source, InputOptions.of(**inputs), workers)
        self._found, self.skipped = self._inputs.in_use(), self._inputs.skipped
        self.notes = self._inputs.notes
        self.failures: list[Failure] = []

    def keep(self, wanted: Callable[[SourceScan], bool]) -> None:
        """Read only some of the scans."""
        self._found = [found for found in self._found if wanted(found)]

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[RawScan]:
        for found in self._found:
            scan, error = attempt(self._crop, found, self._threads)
            if error is None:
                yield scan
            else:
                self.failures.append(Failure(found.id, error))

    def _crop(self, found: SourceScan, threads: int) -> RawScan:
        options, metadata = self._inputs.read_options[found.id], self._inputs.metadata[found.id]
        volume, measured = read_and_measure(found, self._params, options, threads=threads)
        return RawScan(found.id, metadata, volume, measured, self._params.size)
