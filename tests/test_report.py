"""The report, in a real browser."""

import shutil

import pytest

import xcl
from xcl.text import LLE
from xcl.vision import ICL, FineTune
from xcl.vision import load_stream as load_images

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

MARKUP = "a <!-- b <b>c</b> <img src=x onerror=alert(1)> $x^$"


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


def visit(page, report):
    """The page's text, once it has shown every picture with no error and no request."""
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda r: r.url.startswith(("data:", "file:")) or trouble.append(r.url))
    page.goto(report.as_uri())
    assert trouble == []
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) > 3 and all(widths)
    assert page.locator("b, script").count() == 0
    return page.inner_text("body")


def test_markup_in_texts_classes_and_tasks_is_shown_literally(page, clf, stream, quick, tmp_path):
    lle = LLE(clf, **quick)
    clf.classes = classes = ["<b>no</b>", "<script>yes"]
    for number, task in enumerate(stream[:2]):
        splits = [
            xcl.Split([f"{MARKUP} {text}" for text in s.inputs], s.labels) for s in task.splits
        ]
        lle.learn(xcl.Task(f"<b>week {number}", *splits, classes))
    lle.save(tmp_path)
    shown = visit(page, xcl.write_report(tmp_path))
    assert MARKUP in shown and "<b>week 1" in shown and any(name in shown for name in classes)
    assert "onerror" not in xcl.write_report(tmp_path, examples=False).read_text("utf-8")


def test_an_image_run_has_its_pictures(page, tmp_path):
    icl = ICL(FineTune(hidden=(8,), epochs=1), summary_images=2, probe_images=2)
    icl.run(load_images("sample", limit=40)[:2], tmp_path)
    shown = visit(page, xcl.write_report(tmp_path))
    assert all(title in shown for title in ("What changed at step 2", "Then and now", "Drift map"))
