"""One scan, from its source files to what was measured in it."""

from ctprep.errors import ScanError
from ctprep.methods.crop import Measured, measure
from ctprep.params import Params, ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.sources.stated_orientation import oriented
from ctprep.volume import Volume


def read_and_measure(
    scan: SourceScan, params: Params, options: ReadOptions, *, threads: int = 1
) -> tuple[Volume, Measured]:
    if scan.problem or scan.reader is None:
        raise ScanError(scan.problem)
    volume = oriented(scan.reader.open(params.hu_window, options), options.orientation)
    measured = measure(volume, params, threads=threads, skip_bad_slices=options.skip_bad_slices)
    return volume, measured
