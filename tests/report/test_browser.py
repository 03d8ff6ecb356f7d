"""The pages in a real browser, with no network."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.harness import tiny
from tests.harness.jobs import CLI, Job
from tests.report.scenes import analysed, crowded
from yolo_accel.report import stored
from yolo_accel.runs.folder import Run

NAMES = ["<script>", "$x$", "</script><img src=x onerror=alert(1)>", "=\"a\" & 'b' [red] {{ 7 * 7 }}"]
FILE = "<i>&amp; $y$'.png"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser):
    """Opens a page. It may ask for no other file, and may neither log, throw nor open a dialog."""
    trouble, context = [], browser.new_context(offline=True)

    def opened(path):
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def segmenter(browser, tmp_path_factory):
    """A run whose classes, folder and first image have names that look like markup."""
    folder = tmp_path_factory.mktemp("names")
    data = tiny.write_data(folder / "data", val=6, polygons=True)
    (data / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {json.dumps(NAMES)}\n")
    (data / "images/val/00.png").rename(data / "images/val" / FILE)
    (data / "labels/val/00.txt").rename((data / "labels/val" / FILE).with_suffix(".txt"))
    options = tiny.options(data, tiny.write_weights(folder / "tiny.safetensors"))
    Job([*CLI, "train", *options, "--task", "segment", "--epochs", 3, "--out", folder / "<u>run"], folder).finish()
    return folder / "<u>run"


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text_in_a_segmenters_report(opened, segmenter):
    page = opened(segmenter / "report.html")
    assert page.inner_text("h1") == "<u>run"
    assert page.locator("#classes tbody th").all_inner_texts() == NAMES
    assert FILE in "".join(page.locator(".example .name").all_inner_texts())
    for place in ("#classes .legend .key", ".matrix th", "#predictions svg text", "#batches svg text"):
        assert set(NAMES[:2]) <= set(page.locator(place).all_text_contents()), place
    assert (page.locator("script").count(), page.locator("img, u").count()) == (1, 0)

    chart = page.locator(".chart", has_text="Mask precision against recall")
    chart.locator(".plot").hover()
    assert set(NAMES[:2]) <= set(chart.locator(".reading .key").all_inner_texts())
    assert page.locator("#predictions svg path").count() and page.locator("#batches svg path").count()
    decode = "all => Promise.all(all.map(each => Object.assign(new Image(), {src: each.href.baseVal}).decode()))"
    assert len(page.locator("image").evaluate_all(decode)) == 6 + 8 + 8
    assert fits(page, 1280) and fits(page, 340)


def test_names_stay_text_in_a_comparison(opened, segmenter, undisturbed, start, tmp_path):
    start(*CLI, "report", segmenter, undisturbed(1)).finish()
    page = opened(tmp_path / "comparison.html")
    assert page.locator("#classes-ap tbody th").all_inner_texts() == [*NAMES[:2], *tiny.CLASSES]
    assert page.locator("header tbody th").all_inner_texts() == ["<u>run", undisturbed(1).name]
    assert "different data" in page.inner_text("header")
    assert fits(page, 1280) and fits(page, 340)


def test_hundreds_of_classes_can_be_sorted_and_searched(opened, undisturbed, start, run):
    shutil.copytree(undisturbed(1), run)
    analysis = analysed([f"class {number}" for number in range(300)], *crowded(classes=300, images=200))
    stored.write(Run(run), stored.BEST, analysis)
    start(*CLI, "report", run).finish()
    page = opened(run / "report.html")
    assert page.locator(".matrix tr").count() == 1 + 20 + 2
    cells = page.locator(".matrix th[scope=row] ~ td").all_inner_texts()
    assert sum(int(cell.replace(",", "") or 0) for cell in cells) == sum(count for *_, count in analysis.confusion)

    page.get_by_role("columnheader", name="AP", exact=True).click()
    shown = page.locator("#classes tbody tr > :nth-child(3)").all_inner_texts()
    scored = sorted(each.scores["ap"] for each in analysis.classes if each.objects)
    assert shown == [f"{ap:.3f}" for ap in scored] + ["\N{EN DASH}"] * (300 - len(scored))
    page.get_by_label("Find a class").fill("CLASS 299")
    assert page.locator("#classes tbody th:visible").all_inner_texts() == ["class 299"]
    assert fits(page, 340)
