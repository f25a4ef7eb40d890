"""The report, opened from disk in a real browser, from a phone's width to a large screen's."""

import os
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from helpers import all_text, contents, crop, program, run, table, write_stack
from playwright.sync_api import expect, sync_playwright

import ctprep
from ctprep.phantom import Phantom
from ctprep.quality.report_data import page_data
from ctprep.store.migrations import entry_from

ODD = ["=1+1,<b>é肺", "<img src=x onerror=\"document.title='run'\">{{script}} "]
LONG, COPY = "train/covid/scan_1", "val/covid/copy"
# As Chromium does on about one load in a hundred, if the machine is busy.
NO_STORAGE_AT_FIRST = """
const ask = navigator.storage.persisted.bind(navigator.storage), read = Storage.prototype.getItem;
Storage.prototype.getItem = () => null;
navigator.storage.persisted = () => ask().finally(() => (Storage.prototype.getItem = read));
"""
# A busy machine can take longer than the usual five seconds.
expect.set_options(timeout=30_000)


def write_review(root):
    names = [LONG, "train/covid/scan_10", "train/non-covid/scan_1", "val/non-covid/out", *ODD]
    for seed, name in enumerate(names):
        phantom = Phantom(seed, positive=False, slices=60 if name == LONG else 12, size=96)
        write_stack(root / "data" / name, phantom.volume())
    shutil.copytree(root / "data" / LONG, root / "data" / COPY)
    (write_stack(root / "data/broken", phantom.volume()) / "3.png").write_text("damaged")
    exclude = table(root / "old.csv", "scan,reason", "val/non-covid/out,blurred")
    crop(root / "data", root / "my data.zarr", k=1, exclude=exclude)
    run("report", "--store", root / "my data.zarr", "--out", root / "report")


@pytest.fixture(scope="module")
def review(built_once):
    return built_once("review", write_review)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(params=[1280, 390])
def page(browser, review, request):
    size, errors = {"width": request.param, "height": 800}, []
    with browser.new_context(offline=True, viewport=size, has_touch=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(NO_STORAGE_AT_FIRST)
        open_report(page, review / "report")
        yield page
        assert errors == [] and page.title().endswith("ctprep report")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def open_report(page, folder="report"):
    page.goto(Path(folder, "index.html").absolute().as_uri())
    expect(page.locator("#scans")).to_be_visible()


@pytest.mark.parametrize("page", [1920], indirect=True)
def test_a_large_screen_shows_the_whole_curve(page):
    page.get_by_role("link", name="train/covid/scan_10").press("Enter")
    expect(page.locator(".curve")).to_be_in_viewport(ratio=0.99)
    assert fits(page)


def test_findings_search_and_slices(page):
    names = page.locator("#list h3")
    expect(page.locator(".card").first).to_contain_text("broken/3.png")
    expect(page.locator(".card").last).to_contain_text("excluded blurred")
    page.fill("#search", "covid")
    assert sorted(names.all_inner_texts()) == [LONG, "train/covid/scan_10", COPY]
    page.locator("#kinds a", has_text="split-leak").press("Enter")
    expect(page.locator("#position")).to_have_text("2 scans in 1 pair")
    expect(page.locator(".group .card").first).to_contain_text(f"with {COPY}")
    page.fill("#search", "train/non-covid/scan_1")
    expect(names).to_have_text(["train/non-covid/scan_1"])
    page.go_back()
    expect(names).to_have_text([LONG, COPY])
    assert fits(page)

    names.first.locator("a").press("Enter")
    captions = page.locator(".stage figcaption")
    expect(captions).to_have_count(2)
    page.keyboard.press("Home")
    expect(captions).to_contain_text(["Stored slice 0,"] * 2)
    page.locator(".stage svg").first.hover()
    page.mouse.wheel(0, 100)
    expect(captions.first).to_contain_text("(2 of 24")
    page.keyboard.press("End")
    page.wait_for_url("**slice=29")
    page.reload()
    expect(captions).to_contain_text(["Stored slice 29,"] * 2)
    assert fits(page) and page.locator("#stale").is_hidden()
    curve = page.locator(".curve").first
    curve.scroll_into_view_if_needed()
    expect(curve).to_be_in_viewport(ratio=0.99)
    curve.tap(position={"x": 2, "y": 20})
    expect(captions.first).to_contain_text("Stored slice 0,")
    page.go_back()
    expect(page.locator(".filter")).to_have_text(["Finding: split-leak"])

    page.locator("#tabs a", has_text="Tables").press("Enter")
    expect(page.locator("#tables dt")).to_contain_text(["(K)", "(M)", "Δ", "T+V", "Total"])
    page.locator(".scroll").first.evaluate("table => table.scrollTo(9999, 0)")
    for cell in (":first-child", ":last-child"):
        expect(page.locator(f"tbody tr > {cell}").first).to_be_in_viewport(ratio=0.95)
    assert fits(page)
    page.locator("#tabs a", has_text="Charts").press("Enter")
    bar = page.locator(".bars a[title$='60: 1 scan']").first
    assert bar.bounding_box()["height"] > 50 and fits(page)
    bar.press("Enter")
    expect(names).to_have_text([LONG])


def test_marks_go_through_crop_and_an_old_tab_asks_to_reload(page, review):
    shutil.copytree(review / "my data.zarr", "it's.zarr")
    run("report", "--store", "it's.zarr")
    open_report(page)
    for name in ODD:
        page.fill("#search", name)
        page.locator("#list .mark :enabled").first.press("Space")
        page.locator("#list .mark [type=text]").fill('=a, "b"')
        page.reload()
    page.locator("#tabs a", has_text="Exclusions (3)").press("Enter")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save the list").press("Enter")
    saved.value.save_as(saved.value.suggested_filename)
    assert "\"'=1+1," in Path(saved.value.suggested_filename).read_text("utf-8")
    run(*shlex.split(page.inner_text("#command"))[1:], "--jobs", 1, status=1)  # one scan fails
    expected = {"val/non-covid/out": "blurred"} | dict.fromkeys(ODD, '=a, "b"')
    assert ctprep.open("it's.zarr").excluded == expected

    run("report", "--store", "it's.zarr")
    page.locator(".marked a").first.press("Enter")
    page.get_by_role("button", name="Reload").press("Enter")
    expect(page.locator(".stage")).to_be_visible()
    expect(page.locator("#tabs")).to_contain_text("Exclusions (3)")


def test_a_cut_lung_is_shown_and_its_figure_agrees(page, shared):
    crop(shared / "labelled-stacks/train/covid/ct_scan_2")
    run("report")
    open_report(page)
    expect(page.locator(".card")).to_contain_text("about 11% of the lung")
    expect(page.locator(".figures div").last).to_have_text("Lung in box89%")
    box = page.locator(".views .crop").first.evaluate("p => p.getBBox().width * p.getBBox().height")
    assert box < 0.8 * 1000**2 and fits(page)


@pytest.mark.parametrize("page", [1280], indirect=True)
def test_marks_stay_with_their_scan_when_the_store_is_made_again(page, volume):
    def marks_after_crop(source, **options):
        shutil.rmtree("data.zarr", ignore_errors=True)
        crop(source, **options)
        run("report")
        open_report(page)
        return page.locator(".mark :checked").count()

    write_stack("data/scan", volume)
    write_stack("other/scan", volume[2:])
    marks_after_crop("data")
    page.locator(".mark [type=checkbox]").press("Space")
    assert marks_after_crop("other") == 0
    assert marks_after_crop("data", size=16) == 1


def test_the_lung_in_the_box_comes_from_what_crop_recorded(shared):
    def figure(store):
        opened = ctprep.open(store)
        return page_data(opened, list(opened), {})["scans"][0][7]

    source, masks = shared / "annotated/ct-64.nrrd", shared / "annotated/ct-64_lungs.nrrd"
    crop(source, "cut.zarr", size=None, spacing=6, shape=(20, 30, 70))
    stated = float(ctprep.open("cut.zarr")[0].flags["shape-cuts-lung"].split()[1][:-1])
    assert figure("cut.zarr") == pytest.approx(100 - stated, abs=0.6)
    crop(source, "part.zarr", masks=f"lungs={masks}", crop_to="lungs")
    assert figure("part.zarr") is None

    row = asdict(ctprep.open("part.zarr")[0].entry)
    row["flags"] = {"box-cuts-lung": "about 11% of the lung on the kept slices is outside the box"}
    assert entry_from(row, {"format": 1}).lung_cut == 0.11


@pytest.mark.parametrize("page", [1280], indirect=True)
def test_a_mask_lies_where_it_is_stored(page, shared):
    masks = f"lungs={shared / 'annotated/ct-64_lungs.nrrd'}"
    crop(shared / "annotated/ct-64.nrrd", size=None, hu=True, masks=masks)
    run("report")
    open_report(page)
    page.click(".views")
    drawn = page.locator(".stage .mask").evaluate("p => [p.getBBox().x, p.getBBox().y]")
    mask = ctprep.open()[0].read_mask(
        "lungs", int(page.inner_text(".stage figcaption").split()[2][:-1])
    )
    corner = [1000 * mask.any(axis=a).argmax() / mask.shape[1 - a] for a in (0, 1)]
    assert drawn == pytest.approx(corner, abs=10)
    page.keyboard.press("m")
    expect(page.locator(".stage .mask")).to_be_hidden()


def test_a_report_replaces_only_a_report(volume):
    write_stack("data/scan", volume)
    crop()
    run("report")
    run("report", "--all-slices")
    assert len(os.listdir("report/scans")) == 1
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert "not a report" in run("report", "--out", "site", status=2).stderr
    assert contents("site") == {"index.html": b"mine"}


def test_a_damaged_scan_of_an_anonymous_store_is_listed_with_no_path(volume):
    write_stack("data/scan", volume)
    crop(store="Jane Roe.zarr", anonymous_ids=True)
    Path(ctprep.open("Jane Roe.zarr")[0].path, "0/c.0.0.0").unlink()
    run("report", "--store", "Jane Roe.zarr")
    assert b'["damaged",[0]' in all_text("report") and b"Jane Roe" not in all_text("report")
