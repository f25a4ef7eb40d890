"""Masks from RTSTRUCT and DICOM SEG files."""

import gzip
import pickle
import shutil
import zipfile
import zlib
from pathlib import Path

import cv2
import highdicom
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import COLUMN_MM, GAP_MM, IDENTITY, ORIGIN, ROOT_UID, ROW_MM, save, series
from helpers import SHARED, run
from matplotlib.path import Path as Polygon
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

import ctprep
from ctprep.errors import CtprepError, ScanError
from ctprep.masks.dicom import find_rois, polygons
from ctprep.params import STANDARD_WINDOW, ReadOptions
from ctprep.sources.contents import read_contents
from ctprep.sources.dicom import header
from ctprep.sources.discovery import find_scans
from ctprep.sources.header_cache import HeaderCache
from ctprep.support.workers import Workers

pytestmark = pytest.mark.filterwarnings("ignore:.*(person name|exceeds the size of 64 kByte)")

SHAPE = (6, 21, 19)  # a frame's size is no multiple of 8
FRAME_UID = f"{ROOT_UID}.77"
IBSI = SHARED / "annotated" / "ibsi.zip"
MARKED = np.zeros(SHAPE, np.uint8)
MARKED[1:3, 3:9, 2:7] = MARKED[4, 10:, 12:] = 1


def ct(number=1, study=1, **tags):
    required = dict.fromkeys(["PatientSex", "StudyID", "StudyDate", "StudyTime"], "")
    tags = {"FrameOfReferenceUID": FRAME_UID, **required, **tags}
    hu = np.full(SHAPE, -1000 + tags.pop("brightness", 0))
    return series(hu, number, study, **tags)


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def box(index, top, bottom, left, right):
    """A contour around [top:bottom, left:right] of a slice of `ct()`."""
    corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)]) - 0.5
    return in_patient(index, corners)


def in_patient(index, vertices):
    return ORIGIN + [(x * COLUMN_MM, y * ROW_MM, -index * GAP_MM) for y, x in vertices]


OUTLINES = [box(1, 3, 9, 2, 7), box(2, 3, 9, 2, 7), box(4, 10, 21, 12, 19)]  # of MARKED
OTHER_OUTLINES = OUTLINES[:1]


def rtstruct(images, rois=(("GTV", OUTLINES),), kind="CLOSED_PLANAR", refers="series", **tags):
    def contour(points):
        numbers = [f"{number:.4f}" for number in np.ravel(points)]
        return item(ContourGeometricType=kind, ContourData=numbers)

    named = item(
        SeriesInstanceUID=images[0].SeriesInstanceUID if refers == "series" else f"{ROOT_UID}.404",
        ContourImageSequence=[
            item(ReferencedSOPInstanceUID=each.SOPInstanceUID)
            for each in images
            if refers != "frame"
        ],
    )
    study = item(RTReferencedSeriesSequence=[named])
    dataset = item(
        **IDENTITY,
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=f"{ROOT_UID}.99",
        StudyInstanceUID=images[0].StudyInstanceUID,
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=FRAME_UID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name) for number, (name, _) in enumerate(rois, 3)
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[*map(contour, contours)])
            for number, (_, contours) in enumerate(rois, 3)
        ][::-1],
    )
    dataset.update(tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def seg(images, values, kind="BINARY", labels=("GTV",), **options):
    tissue = pydicom.sr.Code("85756007", "SCT", "Tissue")
    segments = [
        highdicom.seg.SegmentDescription(number, label, tissue, tissue, "MANUAL")
        for number, label in enumerate(labels, 1)
    ]
    return highdicom.seg.Segmentation(
        images, values, kind, segments, f"{ROOT_UID}.8", 8, f"{ROOT_UID}.9", 1, *"abcd", **options
    )


def find(*names, source="data", cache=None):
    contents = read_contents(str(Path(source).absolute()), cache or HeaderCache(), Workers(1))
    scans = find_scans(contents, ReadOptions()).scans
    return {scan.id: scan for scan in scans}, *find_rois(contents, scans, names or ["GTV"])


def read(name="GTV", scan=None, source="data"):
    """The mask on the whole scan, and the share of it that lies outside."""
    scans, readers, problems, _ = find(name, source=source)
    assert not problems
    (scan,) = [scan] if scan else readers
    (reader,) = pickle.loads(pickle.dumps(readers[scan]))
    assert reader.name == name
    volume = scans[scan].reader.open(STANDARD_WINDOW, ReadOptions())
    block, corner, outside = reader.read(volume)
    whole = np.zeros((len(volume.files), *volume.shape), np.uint8)
    whole[tuple(slice(at, at + size) for at, size in zip(corner, block.shape, strict=True))] = block
    assert block.shape == tuple(np.ptp(at) + 1 if len(at) else 0 for at in whole.nonzero())
    return whole, outside


def write(images, *structures):
    save("data/ct", images)
    save("data/rt", structures)


def drawn(contours, **options):
    write(ct(), rtstruct(ct(), [("GTV", contours)], **options))
    return read()


def assert_marked(found, expected=MARKED, outside=0):
    np.testing.assert_array_equal(found[0], expected)
    assert found[1] == pytest.approx(outside)


@pytest.mark.skipif(not IBSI.exists(), reason="needs the shared scans")
def test_the_ibsi_contours_and_a_seg_give_its_nifti_mask():
    zipfile.ZipFile(IBSI).extractall()
    image = nibabel.as_closest_canonical(nibabel.load("ibsi/nifti/mask/mask.nii.gz"))
    expected = np.asarray(image.dataobj, np.uint8).T[::-1, ::-1, ::-1]
    assert expected.sum() == 125_256
    assert_marked(read("GTV-1", source=IBSI), expected)
    run("crop", "ibsi/dicom", "--store", "ibsi.zarr", "--hu", "--roi", "GTV-1", "--jobs", 1)
    (scan,) = ctprep.open("ibsi.zarr")
    np.testing.assert_array_equal(scan.restore(scan.read_mask("GTV-1")), expected)

    images = [*map(pydicom.dcmread, Path("ibsi/dicom/image").iterdir())]
    images.sort(key=lambda each: -each.ImagePositionPatient[2])
    save("ibsi/dicom", [seg(images, expected, labels=["tumour"])])
    assert_marked(read("tumour", source="ibsi/dicom"), expected)


@pytest.mark.parametrize("seed", range(10))
def test_filling_agrees_with_matplotlib(seed):
    random = np.random.default_rng(seed)
    contours = [random.uniform(0, 28, (count, 2)) for count in random.integers(3, 12, 6)]
    slices = random.integers(0, 3, 6)
    expected, centres = np.zeros((3, 900), np.uint8), np.argwhere(np.ones((30, 30)))
    for index, contour in zip(slices, contours, strict=True):
        expected[index] ^= Polygon(contour).contains_points(centres)
    counts = np.array([*map(len, contours)])
    filled = polygons.fill(np.concatenate(contours).T, counts, slices, (3, 30, 30), is_xor=True)
    np.testing.assert_array_equal(filled.reshape(3, -1), expected)


@pytest.mark.parametrize("seed", range(5))
def test_contours_traced_through_pixel_centres_give_those_pixels(seed):
    """Tools such as rt-utils write these. The standard counts the path as inside."""
    noise = np.random.default_rng(seed).random(SHAPE)
    expected = np.stack([cv2.blur(each, (3, 3)) > 0.46 for each in noise]).astype(np.uint8)
    contours = [
        in_patient(index, contour[:, 0, ::-1]) + 0.004
        for index, pixels in enumerate(expected)
        for contour in cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
    assert_marked(drawn(contours), expected)


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "keyhole"])
def test_holes_and_islands(kind):
    outer, hole, *islands = (
        box(2, *edges) for edges in [(1, 15, 1, 15), (3, 12, 3, 12), (5, 8, 5, 8), (17, 19, 2, 4)]
    )
    expected = np.zeros(SHAPE)
    expected[2, 1:15, 1:15] = expected[2, 17:19, 2:4] = 1
    expected[2, 3:12, 3:12] = 0
    expected[2, 5:8, 5:8] = 1
    rings = [hole, outer]
    if kind == "keyhole":
        kind, rings = "CLOSED_PLANAR", [[*outer, outer[0], hole[0], *hole[::-1]]]
    assert_marked(drawn([*islands, *rings], kind=kind), expected)


def test_contours_that_cross_or_repeat_are_joined_unless_they_are_xor():
    contours = [
        box(0, 0, 6, 0, 6),
        box(0, 3, 8, 3, 8),
        box(1, 2, 4, 2, 4),
        box(1, 2, 4, 2, 4)[::-1],
    ]
    expected = np.zeros(SHAPE)
    expected[0, :6, :6] = expected[0, 3:8, 3:8] = expected[1, 2:4, 2:4] = 1
    assert_marked(drawn(contours), expected)
    expected[0, 3:6, 3:6] = expected[1] = 0
    assert_marked(drawn(contours, kind="CLOSEDPLANAR_XOR"), expected)


@pytest.mark.parametrize("is_seg", [False, True])
@pytest.mark.parametrize(
    ("orientation", "step", "turn"),
    [
        ([-1, 0, 0, 0, -1, 0], (0, 0, -2), lambda a: a[:, ::-1, ::-1]),  # prone
        ([-1, 0, 0, 0, 1, 0], (0, 0, 2), lambda a: a[::-1, :, ::-1]),  # feet first
        ([0, 1, 0, 1, 0, 0], (0, 0, -2), lambda a: a.swapaxes(1, 2)),
        ([0.96, 0.28, 0, -0.28, 0.96, 0], (0, 0, -2), lambda a: a),
        ([1, 0, 0, 0, 0.96, 0.28], (0, 0, -9), lambda a: a),  # a tilted gantry
    ],
)
def test_series_that_lie_otherwise(orientation, step, turn, is_seg):
    images, step = ct(ImageOrientationPatient=orientation), np.array(step)
    for index, each in enumerate(images):
        each.ImagePositionPatient = (ORIGIN + index * step).tolist()
    axes = np.array([orientation[:3], orientation[3:], -step / GAP_MM])
    contours = [ORIGIN + (contour - ORIGIN) @ axes for contour in OUTLINES]
    write(images, seg(images, MARKED) if is_seg else rtstruct(images, [("GTV", contours)]))
    assert_marked(read(), turn(MARKED))


@pytest.mark.parametrize(
    ("levels", "refers", "slices"),
    [
        ([1, 3], "series", [1, 3]),  # nothing is made up between contours on the scan itself
        ([1, 3], "frame", [1, 2, 3, 4]),  # its own series had thicker slices
        ([1.02, 1.98], "series", [1, 2]),
        ([1.4, 2.4], "series", [1, 2]),
        ([1.5, 2.5], "series", [2, 3]),
        ([0.8, 1, 1.2, 1.4, 1.6, 1.8, 2, 2.2], "series", [1, 2]),
    ],
)
def test_contours_between_slices(levels, refers, slices):
    images = ct()
    for index, each in enumerate(images):
        each.ImagePositionPatient[2] = ORIGIN[2] - 2 * index
    contours = [box(2 * level / GAP_MM, 3, 9, 2, 7) for level in levels]
    write(images, rtstruct(images, [("GTV", contours)], refers=refers))
    expected = np.zeros(SHAPE)
    expected[slices, 3:9, 2:7] = 1
    assert_marked(read(), expected)


def test_what_lies_beyond_the_scan_is_counted():
    expected = np.zeros(SHAPE)
    expected[0, :4, :3] = 1
    assert_marked(drawn([box(-1, 0, 4, 0, 6), box(0, 0, 4, -3, 3)]), expected, outside=0.75)
    assert_marked(drawn([]), np.zeros(SHAPE))


@pytest.mark.parametrize(
    ("contours", "kind", "message"),
    [
        ([box(9, 3, 9, 2, 7)], "CLOSED_PLANAR", "outside the scan"),
        ([box(1, 30, 39, 2, 7)], "CLOSED_PLANAR", "outside the scan"),
        ([box(1, 3.1, 3.2, 2, 7)], "CLOSED_PLANAR", "too small"),
        ([box(1, 0, 1e6, 0, 1e6)], "CLOSED_PLANAR", "far larger"),
        ([box(1, 3, 9, 2, 7)[:, ::-1]], "CLOSED_PLANAR", "not parallel"),
        ([box(1, 3, 9, 2, 7)[:1]], "POINT", "only points or open lines"),
        (OUTLINES, "", "unknown type"),
        (OUTLINES, "OPEN_PLANAR", "only points or open lines"),
    ],
)
def test_contours_that_give_no_mask(contours, kind, message):
    with pytest.raises(ScanError, match=f"the ROI 'GTV' in rt/0.dcm .*{message}"):
        drawn(contours, kind=kind)


def with_open_lengths(dataset):
    """As most planning systems write sequences."""
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for each in element.value:
                each.is_undefined_length_sequence_item = True
    return dataset


@pytest.mark.parametrize("open_lengths", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        None,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
)
def test_encodings_in_a_zip(syntax, open_lengths):
    # In explicit VR, a contour this long gets the VR UN.
    dataset = rtstruct(ct(), [("GTV", [np.repeat(OUTLINES[0], 700, axis=0), *OUTLINES[1:]])])
    dataset = with_open_lengths(dataset) if open_lengths else dataset
    save("data/ct", ct())
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
        save("data", [dataset])
    else:
        del dataset.file_meta
        pydicom.dcmwrite("data/RS", dataset, implicit_vr=True, little_endian=True)
    assert_marked(read(source=shutil.make_archive("all", "zip", "data")))


@pytest.mark.parametrize("kind", ["rtstruct", "open lengths", "seg"])
def test_a_file_that_is_cut_short_gives_no_mask(kind):
    dataset = seg(ct(), MARKED) if kind == "seg" else rtstruct(ct())
    write(ct(), with_open_lengths(dataset) if kind == "open lengths" else dataset)
    data = Path("data/rt/0.dcm").read_bytes()
    for lost in (2, 24, 90, 150, 300):
        Path("data/rt/0.dcm").write_bytes(data[:-lost])
        with pytest.raises(CtprepError, match=r"rt/0\.dcm"):
            read()


def test_a_coordinate_that_is_no_number_gives_no_mask():
    write(ct(), rtstruct(ct()))
    file = Path("data/rt/0.dcm")
    file.write_bytes(file.read_bytes().replace(b"-40.0000", b"-40.0x00"))
    with pytest.raises(ScanError, match=r"rt/0\.dcm is damaged"):
        read()


def test_names():
    rois = [("gtv ", OTHER_OUTLINES), ("GTV", OUTLINES), (" Lunge Ä", OUTLINES)]
    write(ct(), rtstruct(ct(), rois))
    assert_marked(read("GTV"))
    assert_marked(read("lunge ä"))
    with pytest.raises(ScanError, match=r"two different ROIs named 'Gtv' \(numbers 3 and 4"):
        read("Gtv")
    with pytest.raises(CtprepError, match=r"--roi CTV: .* have: ' Lunge Ä', GTV, gtv\."):
        find("GTV", "CTV")
    with pytest.raises(CtprepError, match="holds no RTSTRUCT or DICOM SEG file"):
        find(source="data/ct")


def test_two_files_must_be_copies():
    write(ct(), rtstruct(ct()), rtstruct(ct()), seg(ct(), MARKED))
    assert_marked(read())
    save("data/later", [rtstruct(ct(), [("GTV", OTHER_OUTLINES)])])
    with pytest.raises(ScanError, match=r"later/0\.dcm and rt/0\.dcm give different ROIs"):
        read()


@pytest.mark.parametrize(
    ("refers", "paired"), [("series", ["ct"]), ("instances", ["ct"]), ("frame", ["ct", "soft"])]
)
def test_pairing(refers, paired):
    write(ct(), rtstruct(ct(), refers=refers, PatientBirthDate=""))
    save("data/soft", ct(2))
    save("data/later", ct(study=2, FrameOfReferenceUID=f"{ROOT_UID}.78"))
    save("data/stranger", ct(study=3, PatientID="K77"))
    _, readers, problems, notes = find()
    assert (sorted(readers), problems) == (paired, {})
    assert notes[0].startswith(f"No ROI 'GTV' was found for {4 - len(paired)} scans: later,")
    assert ("only by the frame of reference" in notes[-1]) == (refers == "frame")


def test_a_file_of_the_scan_itself_beats_one_of_its_frame_of_reference():
    write(ct(), rtstruct(ct(), [("GTV", OTHER_OUTLINES)], refers="frame"), rtstruct(ct()))
    assert_marked(read())


def test_the_referenced_images_choose_among_the_phases_of_a_series():
    second = ct(AcquisitionNumber=2, brightness=5)
    for each in second:
        each.SOPInstanceUID += "0"
        each.InstanceNumber += 10
    write(ct(AcquisitionNumber=1) + second, rtstruct(second))
    scans, readers, _, _ = find()
    assert (list(scans), list(readers)) == (["ct#1.1", "ct#1.2"], ["ct#1.2"])


@pytest.mark.parametrize("tags", [{"PatientID": "K77"}, {"PatientBirthDate": "19800101"}])
def test_another_patients_file_is_left_out(tags):
    write(ct(), rtstruct(ct(), **tags))
    _, readers, _, notes = find()
    assert not readers
    assert "another PatientID or birth date" in notes[1]
    assert "rt/0.dcm (refers to ct)" in notes[1]


def test_anonymous_scans_that_share_their_uids_are_told_apart_by_folder():
    for name, brightness in (("a", 0), ("b", 5)):
        save(f"data/{name}/ct", ct(PatientID="", brightness=brightness))
    save("data/rt", [rtstruct(ct(), PatientID="")])
    _, readers, problems, _ = find()
    assert not readers
    assert "move it into the folder of its own scan" in problems["a/ct"]
    shutil.move("data/rt", "data/b/rt")
    assert list(find()[1]) == ["b/ct"]


def test_a_rerun_parses_no_file_and_the_cache_names_nothing(monkeypatch):
    write(ct(), rtstruct(ct()))
    find(cache=(cache := HeaderCache()))
    (stored,) = cache.parts()
    for word in ("GTV", "gtv", ROOT_UID, *IDENTITY.values()):
        assert word.encode() not in gzip.decompress(stored)
    (before,) = find()[1]["ct"]
    with monkeypatch.context() as patch:
        patch.setattr(header, "parse_header", None)
        assert find(cache=HeaderCache([stored]))[1] == {"ct": [before]}
    save("data/rt", [rtstruct(ct(), [("GTV", OTHER_OUTLINES)])])
    assert find()[1]["ct"][0].fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ImplicitVRLittleEndian),
        ("BINARY", uid.DeflatedExplicitVRLittleEndian),
        ("FRACTIONAL", uid.JPEGLSLossless),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.RLELossless),
    ],
)
def test_kinds_of_seg(kind, syntax):
    values, order = MARKED * 2, [4, 0, 2, 5, 1, 3]
    values[:, 0] = 1
    is_deflated = syntax == uid.DeflatedExplicitVRLittleEndian  # which highdicom does not write
    dataset = seg(
        [ct()[index] for index in order],
        values[order],
        kind,
        ["Lung", "GTV"],
        transfer_syntax_uid=uid.ExplicitVRLittleEndian if is_deflated else syntax,
    )
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SegmentSequence[-2].SegmentDescription = "Lung-Left"
    write(ct(), dataset)
    assert_marked(read())
    assert_marked(read("lung-left"), values == 1)


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, "1.2.840.10008.1.2.8.1"])
def test_compressed_frames_of_single_bits(syntax):
    def compressed(frame):
        if syntax == uid.JPEG2000Lossless:
            return imagecodecs.jpeg2k_encode(frame, codecformat="j2k", bitspersample=1)
        return zlib.compress(np.packbits(frame, bitorder="little"), wbits=-zlib.MAX_WBITS)

    dataset = seg(ct(), MARKED)
    dataset.PixelData = encapsulate([*map(compressed, dataset.pixel_array)])
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = syntax
    save("data/ct", ct())
    pydicom.dcmwrite(
        "data/seg", dataset, implicit_vr=False, little_endian=True, force_encoding=True
    )
    assert_marked(read())


def test_a_fractional_seg_holds_what_is_at_least_half_in_it():
    write(ct(), seg(ct(), np.where(MARKED, 0.502, 0.498), "FRACTIONAL"))
    assert_marked(read())
    write(ct(), seg(ct(), MARKED / 255, "FRACTIONAL"))
    with pytest.raises(ScanError, match="holds only 0 and 1"):
        read()


def test_a_seg_on_another_grid_is_placed_by_its_geometry():
    """Its frames are transposed and flipped, and have three rows for each column of the scan."""
    values = MARKED.repeat(3, axis=2).swapaxes(1, 2)[:, :, ::-1]
    starts = [in_patient(index, [(SHAPE[1] - 1, -1 / 3)])[0] for index in range(SHAPE[0])]
    dataset = seg(
        ct(),
        values,
        pixel_measures=highdicom.PixelMeasuresSequence((COLUMN_MM / 3, ROW_MM), GAP_MM),
        plane_orientation=highdicom.PlaneOrientationSequence("PATIENT", [0, -1, 0, 1, 0, 0]),
        plane_positions=[highdicom.PlanePositionSequence("PATIENT", start) for start in starts],
    )
    write(ct(), dataset)
    assert_marked(read())


def test_a_seg_of_sagittal_frames_is_placed_by_its_geometry():
    starts = in_patient(0, [(0, column) for column in range(SHAPE[2])])
    dataset = seg(
        ct(),
        MARKED.transpose(2, 0, 1),
        pixel_measures=highdicom.PixelMeasuresSequence((GAP_MM, ROW_MM), COLUMN_MM),
        plane_orientation=highdicom.PlaneOrientationSequence("PATIENT", [0, 1, 0, 0, 0, -1]),
        plane_positions=[highdicom.PlanePositionSequence("PATIENT", start) for start in starts],
    )
    write(ct(), dataset)
    assert_marked(read())
