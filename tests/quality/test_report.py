"""The report, opened from disk in a real browser."""

import shutil
from pathlib import Path

import pytest
from helpers import contents, crop, program, run, write_stack
from playwright.sync_api import expect, sync_playwright

import ctprep
from ctprep.phantom import write_dataset

HOSTILE = "<img src=x onerror=\"document.title='run'\">{{script}}"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_the_page_shows_findings_tables_and_every_scan(page):
    write_dataset(scans=60, slices=16, size=96, jobs=1)
    shutil.copytree("data/val/covid/ct_scan_0", f"data/train/covid/{HOSTILE}")
    Path("labels.csv").write_text("scan,label\ntest/ct_scan_0,</script><b>$x^$\n")
    crop(k=1, labels="labels.csv")
    shutil.rmtree("data")
    run("report")
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("report/index.html").absolute().as_uri())

    assert page.locator("h2").all_inner_texts() == ["Findings", "Tables", "Distributions", "Scans"]
    expect(page.locator("#findings details").first).to_contain_text("split-leak (1). Move")
    expect(page.locator("#tables")).to_contain_text("</script><b>$x^$")
    rows, names = page.locator("#list tbody tr"), page.locator("#list tbody td:first-child")
    expect(rows).to_have_count(25)
    page.click("#next")
    page.click("#next")
    expect(page.locator("#position")).to_have_text("51–61 of 61")

    scan = list(ctprep.open())[-1]
    expect(rows.last.locator(".pick")).to_have_count(len(scan))
    rows.last.locator("image").last.evaluate("crop => crop.decode()")  # it raises unless it loads
    shown = scan.window[0] + scan.kept_areas.argmax()
    assert int(rows.last.locator(".box").get_attribute("x")) == scan.boxes[shown][2]

    page.locator("#list th", has_text="Slices").locator("button").dblclick()
    lengths = [int(text) for text in page.locator("#list tbody td:nth-child(4)").all_inner_texts()]
    assert lengths == sorted((scan.entry.slices for scan in ctprep.open()), reverse=True)[:25]
    page.fill("#search", "VAL duplicate")
    expect(names).to_have_text(["val/covid/ct_scan_0"])
    page.locator("#findings .link").first.click()
    assert sorted(names.all_inner_texts()) == [f"train/covid/{HOSTILE}", "val/covid/ct_scan_0"]

    assert page.title() == "data.zarr: ctprep report" and errors == []
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_a_report_replaces_only_a_report(volume):
    write_stack("data/scan", volume)
    crop()
    run("report")
    run("report")
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert "not a report" in run("report", "--out", "site", status=2).stderr
    assert contents("site") == {"index.html": b"mine"}
