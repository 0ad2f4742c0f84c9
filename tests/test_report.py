"""The report, in a real browser."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from stored_kinds import KINDS

import xcl
from xcl.cli import main
from xcl.show.vision_report import Gallery, Panel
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


def visit(page, report, pictures=4):
    """The page's text, once it has shown every picture with no error and no request."""
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda r: r.url.startswith(("data:", "file:")) or trouble.append(r.url))
    page.goto(report.as_uri())
    assert trouble == []
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) >= pictures and all(widths)
    assert page.locator("script").count() == 0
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
    assert page.locator("b").count() == 0
    assert MARKUP in shown and "<b>week 1" in shown and any(name in shown for name in classes)
    assert "onerror" not in xcl.write_report(tmp_path, examples=False).read_text("utf-8")


def test_an_image_run_has_its_pictures(page, tmp_path):
    icl = ICL(FineTune(hidden=(8,), epochs=1), summary_images=2, probe_images=2)
    icl.run(load_images("sample", limit=40)[:2], tmp_path)
    shown = visit(page, xcl.write_report(tmp_path))
    assert all(title in shown for title in ("What changed at step 2", "Then and now", "Drift map"))
    assert "The model is told each image's task" in shown
    phone = page.context.browser.new_page(viewport={"width": 390, "height": 800})
    phone.goto(page.url)
    sizes = phone.eval_on_selector_all("img", "all => all.map(x => x.width / x.naturalWidth)")
    assert min(sizes) > 0.8, "a picture's labels have shrunk with it"


def test_a_text_run_that_forgot_says_so_with_its_counts(page, clf, quick, tmp_path):
    def week(name, says):
        things = [f"{a}{b}" for a in "bcdfgh" for b in "aeiouy"]
        texts = [f"{word} {thing} {name}" for thing in things for word in ("good", "bad")]
        splits = [
            xcl.Split(texts[a:b], says * ((b - a) // 2)) for a, b in ((0, 48), (0, 0), (48, 72))
        ]
        return xcl.Task(name, *splits, clf.classes)

    lle = LLE(clf, **quick | {"epochs": 12, "lr": 0.01, "memory": 0, "scored": 4})
    lle.learn(week("may", [1, 0])).learn(week("june", [0, 1])).save(tmp_path)
    shown = visit(page, xcl.write_report(tmp_path))
    assert "Accuracy is 100.0% on the 24 test texts of “june”." in shown
    assert "1 of 1 earlier tasks fell: “may” from 100.0% to 0.0%" in shown
    # Two texts show no clear change in a word, so no changes are drawn.
    assert "No word's weight clearly changed" in shown and "largest changes" not in shown
    assert "Over the whole run" not in shown
    timing = page.locator("tr", has_text="seconds").locator("td").all_inner_texts()
    assert timing[0] == "seconds, timed once" and float(timing[1]) and timing[2] == ""


def test_an_image_run_that_forgot_says_so_and_what_it_chose_among(page, tmp_path):
    icl = ICL(FineTune(hidden=(16,), epochs=30, lr=0.01), summary_images=2, probe_images=4)
    icl.run(load_images("sample", "class", limit=40)[:2], tmp_path)
    shown = visit(page, xcl.write_report(tmp_path))
    assert "on the 40 test images of “Pullover / Dress”" in shown
    assert "not told the task, and chooses among 4 classes" in shown
    assert "1 of 1 earlier tasks fell: “T-shirt/top / Trouser”" in shown
    assert "From right to wrong" in shown and "another image's map gives" in shown
    # Drift has been measured once, which makes a note and no curve.
    assert "drift_correlation: Correlation" in shown
    assert (
        page.locator("img[alt^=Correlation]").count() == 0 < page.locator("img[alt^=FSM]").count()
    )


def test_no_map_is_blank_and_no_mask_is_black():
    slope = np.linspace(-1, 1, 64).reshape(8, 8)
    maps = [Panel("", np.zeros((1, 8, 8)), one) for one in (slope, slope / 101, 0 * slope)]
    masks = [Panel("", mask=one) for one in (1 + slope / 4, (1 + slope) / 2, 1 + 0 * slope)]
    Gallery("", "", [("", maps)]).draw(maps + masks, frame := Figure().add_subplot())
    panels = frame.child_axes
    assert [ax.get_xlabel() for ax in panels] == [
        *("", "amplified 50×", "no evidence"),
        *("× 0.75 to 1.25", "× 0.00 to 1.00", "× 1.00 to 1.00"),
    ]
    drawn = [ax.images[0].to_rgba(ax.images[0].get_array())[..., :3] for ax in panels]
    strong, weak, empty, nudge, gate, whole = (1 - colours.min() for colours in drawn)
    assert strong > weak > 0.3 and empty == 0
    assert min(nudge, gate) > 0.8 and whole < 0.1
    assert all(colours.max() > 0.9 for colours in drawn)


def logs(count, *lost):
    """Labels of four classes, and versions that give these shares of “a” and “b” to “d”."""
    truth, place = np.resize([*"abcd"], count), np.arange(count) // 4 % 10 / 10
    logged = [np.where((truth < "c") & (place < share), "d", truth) for share in lost]
    return truth, *(pd.Series(log, name=f"v{n}") for n, log in enumerate(logged, 1))


@pytest.mark.parametrize(
    ("count", "lost", "tone", "title"),
    [(2000, 0, "good", "Passed"), (2000, 0.5, "bad", "Failed"), (20, 0, "unsure", "Too few")],
)
def test_an_audit_shows_its_verdict_its_models_and_its_date(
    page, tmp_path, count, lost, tone, title
):
    truth, old, new = logs(count, 0, lost)
    shown = visit(page, xcl.audit(old, new, labels=truth).save(tmp_path), pictures=1)
    assert page.inner_text("h1") == f"Audit: v1 → v2, {date.today()}"
    box = page.inner_text(f"section.{tone}")
    assert box.startswith(title)
    assert ("“a”" in box and "“b”" in box) == ("Orange" in shown) == bool(lost)


def test_a_history_shows_the_fall_that_no_single_step_has(page, tmp_path):
    truth, *versions = logs(2000, 0, 0.1, 0.2, 0.2)
    story = xcl.history({log.name: log for log in versions}, None, truth)
    visit(page, story.save(tmp_path), pictures=1)
    assert "from 100" in page.inner_text("section.bad")


def test_a_failed_repair_names_its_model_and_leads_to_its_audit(page, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(KINDS / "audited", tmp_path / "audited"))
    assert main(["repair", "audit-2", "--out=again", "--refuse=positive", "--refuse=negative"]) == 1
    visit(page, folder / "again/repair.html", pictures=0)
    assert page.inner_text("h1").startswith("Repair: new → again")
    assert page.inner_text("section.bad").startswith("Audit after the repair: failed")
    page.click("text=Read that audit")
    assert page.inner_text("section.bad").startswith("Failed")
