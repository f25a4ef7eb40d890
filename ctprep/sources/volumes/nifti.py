"""The header of a NIfTI-1 or NIfTI-2 file, parsed by nibabel."""

import logging
import math
from typing import IO, Any

import numpy as np

from ctprep.errors import ScanError
from ctprep.sources.volumes.header import VolumeHeader, is_identity
from ctprep.sources.volumes.streams import GZIP_MAGIC, Decompressed, Plain
from ctprep.volume import HuScale

MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code; the rest mean millimetres
FORMS_AGREE_MM = 0.1
EXTENSION_FLAG_BYTES = 4


@np.errstate(invalid="ignore")  # damaged headers hold NaN
def describe(file: IO[bytes]) -> VolumeHeader:
    from nibabel.spatialimages import HeaderDataError

    is_zipped = file.read(2) == GZIP_MAGIC
    file.seek(0)
    try:
        header = _parse(Decompressed(file, "gzip") if is_zipped else Plain(file))
        slope, intercept = header.get_slope_inter()
        has_form = header["sform_code"] or header["qform_code"]
        ras = header.get_best_affine()[:3] if has_form else None
    except HeaderDataError as error:
        raise ValueError(error) from None
    shape = (*map(int, header.get_data_shape()), 1, 1)
    unit = MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    affine = None if ras is None else np.diag([-unit, -unit, unit]) @ ras
    # For a bare array, nibabel's users write the identity in RAS, and SimpleITK that in LPS.
    forms = {} if affine is None else {"SAR": ras, "SPL": affine}
    conflict = {"orientation-conflict": "qform and sform disagree; the sform was used"}
    return VolumeHeader(
        shape=shape[:3],
        dtype=header.get_data_dtype(),
        affine=affine,
        identity=next((code for code, form in forms.items() if is_identity(form)), None),
        volumes=math.prod(shape[3:]),
        scale=HuScale(slope or 1.0, intercept or 0.0),
        compression="gzip" if is_zipped else None,
        skip=max(header.get_data_offset(), header.sizeof_hdr + EXTENSION_FLAG_BYTES),
        flags=conflict if _forms_disagree(header) else {},
    )


def _parse(stream: Plain | Decompressed) -> Any:
    import nibabel

    block = b""
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        block += stream.read(kind.sizeof_hdr - len(block))
        if kind.may_contain_header(block):
            header = kind(block, check=False)
            # Its notes on what it mended name no file. Real damage still raises an error.
            header.check_fix(logger=logging.Logger("nibabel", level=logging.CRITICAL + 1))
            return header
    raise ScanError("it has no NIfTI header; fetch it again or leave it out")


def _forms_disagree(header: Any) -> bool:
    from nibabel.spatialimages import HeaderDataError

    if not (header["sform_code"] and header["qform_code"]):
        return False
    try:
        return bool((abs(header.get_sform() - header.get_qform()) > FORMS_AGREE_MM).any())
    except (ValueError, HeaderDataError):
        return False  # a qform that is not a rotation says nothing against the sform
