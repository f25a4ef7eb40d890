"""One scan, from its source files to what was measured in it."""

from collections.abc import Callable

from ctprep.errors import ScanError
from ctprep.methods import hounsfield
from ctprep.methods.crop import Measured, measure
from ctprep.params import STANDARD_WINDOW, Params, ReadOptions
from ctprep.sources.layout_fit import is_one_file
from ctprep.sources.scan import SourceScan
from ctprep.sources.stated_orientation import oriented
from ctprep.volume import HuScale, ValueSample, Volume


def read_and_measure(
    scan: SourceScan, params: Params, options: ReadOptions, *, threads: int = 1
) -> tuple[Volume, Measured]:
    """Read `scan` into the standard view, and check that its values are HU.

    Slices become 8-bit as they are decoded, so any correction of their values is guessed from the
    first one. In the rare case that the whole scan needs another, it is read again.
    """
    if scan.problem or (reader := scan.reader) is None:
        raise ScanError(scan.problem)

    def read(choose: Callable[[ValueSample], HuScale]) -> tuple[Volume, Measured]:
        volume = reader.open(params.stored_window, options)
        volume.values.choose_correction = choose
        volume = oriented(volume, options.orientation)
        is_picture = scan.format == "images" and is_one_file(scan)
        volume.is_single_image = is_picture or bool(options.single_images)
        skip = options.skip_bad_slices
        return volume, measure(volume, params, threads=threads, skip_bad_slices=skip)

    def judge(sample: ValueSample) -> HuScale:
        return hounsfield.correction(sample.hu(), options.hu_offset, is_8_bit=sample.is_8_bit())

    def guess(sample: ValueSample) -> HuScale:
        try:
            return judge(sample)
        except ScanError:
            return HuScale(intercept=-abs(options.hu_offset or 0))

    volume, measured = read(guess)
    if volume.values.correction is None:  # 8-bit pictures, which hold no HU
        return volume, measured
    try:
        correction = judge(volume.values)
        hounsfield.check_each_scale(volume.values.hu_by_scale(), correction)
    except ScanError as error:
        raise ScanError(f"{volume.files[0]}: {error}") from None
    if correction == hounsfield.GREY_LEVELS and params.stored_window != STANDARD_WINDOW:
        raise ScanError(
            f"{volume.files[0]} is already windowed to 0..255, so it holds no HU; crop "
            "it into a store without --hu or --hu-window"
        )
    if correction != volume.values.correction:
        volume.release()
        volume, measured = read(lambda _: correction)
    if correction not in (hounsfield.AS_THEY_ARE, hounsfield.GREY_LEVELS):
        volume.hu_offset = options.hu_offset
    return volume, measured
