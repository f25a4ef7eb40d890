"""Scans cropped straight from their files, with no store: what prediction on raw scans reads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ctprep.build.inputs import Sources, find_inputs
from ctprep.build.reading import read_and_measure
from ctprep.errors import CtprepError, Failure
from ctprep.metadata.describe import Metadata
from ctprep.metadata.options import InputOptions
from ctprep.methods.crop import Measured
from ctprep.methods.flags import flags_of
from ctprep.methods.in_memory import MeasuredScan
from ctprep.params import Params
from ctprep.sources.scan import SourceScan
from ctprep.support.workers import Workers, attempt
from ctprep.volume import Volume


class RawScan(MeasuredScan):
    """A cropped scan in memory. It gives the same pixels as the `Scan` that a store would."""

    def __init__(
        self, scan_id: str, metadata: Metadata, volume: Volume, measured: Measured, params: Params
    ) -> None:
        super().__init__(scan_id, volume, measured, params)
        self.label, self.split = metadata.label, metadata.split
        self.flags = flags_of(measured, volume)

    def source_slice(self, index: int) -> np.ndarray:
        """The whole source slice, as uint8, nearest to the middle of stored slice `index`."""
        depth = self.to_source(index, self.shape[1] / 2, self.shape[2] / 2)[0]
        return self.whole_slice(int(np.clip(round(depth), 0, len(self.areas) - 1)))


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
        if self._params.crop_to:
            raise CtprepError(
                "--crop-to needs each scan's mask, so crop these scans into a store first"
            )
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
        return RawScan(found.id, metadata, volume, measured, self._params)
