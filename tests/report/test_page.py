"""The report's page in a real browser."""

import base64
import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import pytest
from browser import find_chromium, open_browser
from made_up_runs import make_run

import tstm

NAME = """_<b>bold</b> & "quoted" <script>document.title='ran'</script> $\\x$ 图"""
FOLDER = 'odd #1 %20 "folder?"'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for seed in range(3):
        make_run(root / f"tstm{seed}", 30 + seed, seed=seed)
        make_run(root / f"sac{seed}", -20 - seed, method="sac", seed=seed, trained=seed < 2)
    make_run(root / FOLDER, 5, method=NAME, settings={"steps": 7}, notes={"train": [NAME]})
    tstm.write_report(root, root / "report")
    return root


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    with open_browser(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def page(browser, site):
    browser.open(site / "report/index.html")
    return browser


def test_the_page_stands_alone(browser, site, tmp_path):
    browser.open(Path(shutil.copy(site / "report/index.html", tmp_path)))
    widths = browser.all("img", "naturalWidth")
    assert len(widths) == 2 and all(widths)
    asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [
        f"file://{tmp_path}/index.html"
    ]
    assert browser.seen("Log.entryAdded") == []


def test_published_figures_stand_beside_ours_and_look_different(page):
    cell = "[aria-label='Return on reach'] tbody tr:nth-child(2) td:last-child"
    assert page.all(cell)[0].split() == ["31.0", "±", "1.0", "n=3", "published", "31.4"]
    for style in ("color", "fontStyle"):
        ours, theirs = (
            page.value(f'getComputedStyle(document.querySelector("{cell} {kind}")).{style}')
            for kind in (".ours", ".published")
        )
        assert ours != theirs


def test_the_best_entry_is_bold_and_each_figure_leads_to_its_pdf(page, site):
    cells = "[aria-label='Return on reach'] td:nth-child(2) a"
    weights = f'[...document.querySelectorAll("{cells}")].map(a => getComputedStyle(a).fontWeight)'
    assert page.value(weights) == ["400", "700", "400"]
    files = {Path(unquote(urlparse(url).path)) for url in page.all("figure .pdf", "href")}
    assert len(files) == 2 and files == set(site.glob("report/figures/*"))


def test_a_cell_leads_to_its_runs_and_they_to_their_folders(page, site):
    targets = page.all("td a.ours", "hash")
    assert set(targets) == {f"#{name}" for name in page.all(".runs", "id")}
    page.click("[aria-label='Return on reach'] td a")
    assert page.all(":target h3") == ["SAC on reach"]
    assert page.all(":target td:nth-child(2)") == ["-20.0", "-21.0", ""]
    assert 0 <= page.all(":target", "getBoundingClientRect().top")[0] + 1 < 900
    folders = {Path(unquote(urlparse(url).path)) for url in page.all(".runs a", "href")}
    assert folders == {path.parent for path in site.glob("*/run.json")}


def test_cautions_are_on_the_first_screen(page):
    assert "budget (agent steps)" in page.all("#warnings")[0]
    assert page.all("#unfinished li") == ["SAC on reach, seed 2: at agent step 500 of 1000"]
    assert max(page.all(".alert", "getBoundingClientRect().bottom")) < 900
    assert "n=2 of 3" in page.all(".ours .flag")


def test_names_stay_text_in_tables_and_curves(page):
    assert page.all("script, b") == [] and page.value("document.title") == "tstm report"
    assert NAME in page.all("th[scope=row]")
    drawing = base64.b64decode(page.all("img", "src")[0].partition(",")[2])
    assert {NAME, "SAC", "TSTM"} <= set(ElementTree.fromstring(drawing).itertext())


def test_a_phone_needs_no_sideways_scrolling(browser, site):
    browser.open(site / "report/index.html", width=380)
    assert browser.value("document.documentElement.scrollWidth") <= 380
