"""The quick way to read headers gives exactly what pydicom's parse gives."""

import io
import re
from inspect import getsource
from pathlib import Path

import pydicom
import pytest
from dicom_files import hounsfield, save, series
from hypothesis import given, settings, strategies as st
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from ctprep.errors import ScanError
from ctprep.sources.dicom import elements, header, kinds, slice_tags, templates
from ctprep.sources.dicom.templates import HeaderReader
from ctprep.sources.folder import Folder
from ctprep.sources.listing import FolderFiles, list_source

TINY = hounsfield()[:6, :4, :4]
HERE = Folder("", ".")


def outcome(read, folder, name):
    try:
        return read(folder, name)
    except ScanError as error:
        return str(error)


def parsed_by_pydicom(folder, name):
    with folder.open(name) as file:
        return header.read_slices(file, folder.below(name))


def assert_read_alike(files):
    """Returns how many of the files were read without pydicom."""
    reader, parse, parsed = HeaderReader(), header.parse_header, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(header, "parse_header", lambda file: parsed.append(1) or parse(file))
        quick = [outcome(reader.read, *each) for each in files]
    assert quick == [outcome(parsed_by_pydicom, *each) for each in files]
    for each, found in zip(files, quick, strict=True):
        if isinstance(found, list):
            with each[0].open(each[1]) as file:
                assert templates.read_patient_id(*each) == header.read_patient_id(file)
    return len(files) - len(parsed)


def test_the_dictionary_is_pydicom_s():
    for keyword, (tag, vr) in elements.DICTIONARY.items():
        assert (tag, vr.decode()) == (Tag(keyword), pydicom.datadict.dictionary_VR(tag)[:2])
    words = re.findall(r"['\"](\w+)['\"]", getsource(kinds) + getsource(slice_tags))
    assert {*filter(pydicom.datadict.tag_for_keyword, words)} <= elements.DICTIONARY.keys()
    assert {vr.encode() for vr in pydicom.valuerep.EXPLICIT_VR_LENGTH_16} == elements.SHORT_VRS
    assert {vr.encode() for vr in pydicom.valuerep.EXPLICIT_VR_LENGTH_32} == elements.LONG_VRS


def test_every_real_file(shared):
    listed = [
        each
        for folder in ("dicom", "annotated")
        for each in list_source(str(shared / folder))
        if isinstance(each, FolderFiles)
    ]
    # Each comes twice, so that a file without a series is also read from a template.
    files = [(folder, file.name) for folder, found in listed for file in found for _ in range(2)]
    assert assert_read_alike(files) > 0.9 * len(files) > 450


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("undefined_length", [True, False])
def test_only_two_files_of_each_series_are_read_in_full(syntax, undefined_length, monkeypatch):
    in_full = []
    monkeypatch.setattr(
        templates, "Elements", lambda data: in_full.append(1) or elements.Elements(data)
    )
    pairs = zip(series(TINY), series(TINY, number=2), strict=True)
    datasets = [each for pair in pairs for each in pair]
    for index, dataset in enumerate(datasets):
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.ImageComments = "x" * 7 * index
        dataset.SourceImageSequence = [item := pydicom.Dataset()]
        item.ReferencedSOPInstanceUID = f"1.2.{9**index}"
        dataset["SourceImageSequence"].is_undefined_length = undefined_length
        item.is_undefined_length_sequence_item = undefined_length
    save(".", datasets)
    assert assert_read_alike([(HERE, f"{index}.dcm") for index in range(12)]) == 12
    assert len(in_full) == 4 + 12  # the last are for the patient's id


NUMBERS = st.sampled_from(
    [b"", b" ", b"1", b"-0", b"+3", b" 12 ", b"1.5", b"1,5", b"2e2", b"1e999", b"nan", b"1_0", b"x"]
) | st.floats(-999, 999).map(lambda number: b"%.4f" % number)
TEXTS = st.lists(NUMBERS, min_size=1, max_size=3).map(b"\\".join) | st.binary(max_size=6)
KEYWORDS = [
    *["SpecificCharacterSet", "ImageComments", "XRayTubeCurrent"],
    *templates.PLACING * 3,
    *elements.DICTIONARY.keys() - {"TransferSyntaxUID", "MediaStorageSOPClassUID"},
]
EDITS = st.tuples(
    st.sets(st.integers(0, 5), min_size=1),
    st.sampled_from(sorted(KEYWORDS)),
    st.none() | TEXTS,
    st.sampled_from([None, None, None, "UN", "LO", "US", "SS"]),
)


def encoded(dataset, implicit):
    dataset.file_meta.TransferSyntaxUID = (
        uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    )
    pydicom.dcmwrite(buffer := io.BytesIO(), dataset, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=100)
@given(st.lists(EDITS, max_size=4), st.booleans(), st.booleans())
def test_any_values(edits, implicit, has_preamble):
    datasets = series(TINY, SliceLocation=0, AcquisitionNumber=1, TemporalPositionIdentifier=1)
    for index, clean in enumerate(datasets):
        dataset = pydicom.dcmread(io.BytesIO(encoded(clean, implicit)))
        for slices, keyword, value, vr in edits:
            if index in slices and value is None:
                dataset.pop(keyword, None)
            elif index in slices and keyword != "SpecificCharacterSet":
                tag, value = Tag(keyword), value + b" " * (len(value) % 2)
                vr = vr or pydicom.datadict.dictionary_VR(tag)
                dataset[tag] = RawDataElement(tag, vr, len(value), value, 0, implicit, True)
            elif index in slices:
                dataset.SpecificCharacterSet = "ISO_IR 192"
        try:
            dataset.save_as(buffer := io.BytesIO())
        except Exception:  # pydicom cannot write every such value
            buffer = io.BytesIO(encoded(clean, implicit))
        Path(f"{index}.dcm").write_bytes(buffer.getvalue()[0 if has_preamble else 132 :])
    assert_read_alike([(HERE, f"{index}.dcm") for index in range(6)])


@settings(max_examples=200)
@given(st.integers(0, 900), st.binary(min_size=1, max_size=2), st.booleans(), st.booleans())
def test_any_damage(at, junk, is_cut, implicit):
    for index, dataset in enumerate(series(TINY[:3])):
        data = encoded(dataset, implicit)
        if index == 2:
            data = data[:at] if is_cut else data[:at] + junk + data[at + len(junk) :]
        Path(f"{index}.dcm").write_bytes(data)
    assert assert_read_alike([(HERE, f"{index}.dcm") for index in range(3)]) >= 1
