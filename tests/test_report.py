"""The report, in a real browser."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from making import TINY, command, noisy, write_arrays
from playwright.sync_api import expect
from sound_and_text import SPECTROGRAM, sentences, tones, write_clips, write_rows

import transferkit as tk

FIXED = {**TINY, "depth": 2, "pooling": "mean", "tune_last": 1, "views": 0}
HOSTILE = "</script><img src=x onerror=alert(1)>'\"&"


@pytest.fixture
def opened(browser):
    """Opens a report with no network, and fails the test on any error, dialogue or request."""
    context, problems = browser.new_context(offline=True), []

    def open_page(report, width=1_200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request))
        page.goto(Path(report).absolute().as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def erring(tmp_path_factory):
    home, (pictures, labels) = tmp_path_factory.mktemp("erring"), noisy((30, 30), 0)
    paths = write_arrays(home, pictures, labels)
    table = write_rows(home / "t.csv", path=paths, label=labels, site=[HOSTILE * 3, "south"] * 30)
    return tk.fit(table, out=home / "run", **FIXED)


def downloaded(page):
    with page.expect_download() as download:
        page.keyboard.press("d")
    download.value.save_as("corrections.csv")
    return "corrections.csv"


@pytest.mark.parametrize("width", [360, 1_200])
def test_the_page_is_in_order_and_fits(opened, erring, width):
    page = opened(command("report", erring.path).stdout.strip(), width)
    assert [each.split(":")[0] for each in page.locator("h2").all_inner_texts()] == [
        *("Verdict", "The ladder of errors", "Curves", "Confusion matrix", "Precision and recall"),
        *("Mistakes", "Suspect labels", "Subgroups", "What was chosen"),
    ]
    assert page.locator(".next").bounding_box()["y"] < 500
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".mistakes .card img").count() == erring.errors().mistake_count
    expect(page.locator(".missing", has_text="No curve")).to_contain_text("--measure")
    expect(page.locator(".subgroups")).to_contain_text(HOSTILE)


def test_the_slider_agrees_with_the_run(opened, erring):
    page = opened(erring.report())
    page.select_option("select", "cross")
    page.locator("input[type=range]").fill("45")
    point = erring.precision_recall("cross").at(0.45)
    expect(page.locator(".reading")).to_contain_text(f"Precision {point.precision:.1%}, recall {point.recall:.1%}")


def test_a_review_by_keyboard_outlasts_a_reload_and_is_read_back(opened, erring):
    page, analysis = opened(erring.report()), erring.errors()
    page.locator(".mistakes .card").first.click()
    page.keyboard.type("tsmudged\n")
    for key in ("ArrowRight", "1", "a", "ArrowRight", "x", "ArrowRight"):
        page.keyboard.press(key)
    page.keyboard.type("lsquare\n")
    expect(page.locator(".status")).to_have_text("There is no class square.")
    page.keyboard.press("Escape")
    page.reload()
    expect(page.locator(".tallies tr").first).to_contain_text(f"2{2 / analysis.mistake_count:.1%}")
    page.locator(".tallies button", has_text="smudged").click()
    assert page.locator(".mistakes .card:visible").count() == 2
    page.locator(".mistakes .card").first.click()
    file = downloaded(page)
    page.locator(".mistakes .card").first.press("x")  # After the download, and so not in the file.
    assert [(each.name, each.mistakes) for each in erring.errors(tags=file).tags] == [
        ("smudged", 2),
        ("wrong label", 1),
    ]
    again, relabelled = tk.fit(erring.recipe.data, corrections=file, **FIXED), analysis.mistakes[1]
    assert (
        dict(zip(*map(again.examples.get, ("id", "label")), strict=True))[relabelled["path"]] == relabelled["predicted"]
    )
    assert again.record["counts"] == {"train": 59}
    later = opened(again.report())
    later.locator(".card").first.focus()
    with open(downloaded(later), newline="", encoding="utf-8-sig") as table:
        assert sorted(row["drop"] for row in csv.DictReader(table)) == ["", "yes", "yes"]


def test_texts_stay_text_on_the_page_and_in_a_spreadsheet(opened, small):
    texts, labels = sentences(12)
    texts[0], labels = (
        f'=HYPERLINK("x"), goal match\n{HOSTILE} team',
        [each.replace("sport", HOSTILE) for each in labels],
    )
    run = tk.fit(write_rows("t.csv", text=texts, label=labels), backbone=small("bert"), effort="quick")
    page = opened(run.report(), 360)
    page.locator(".mistakes .card", has_text="HYPERLINK").click()
    page.keyboard.type("t@odd\n")
    with open(file := downloaded(page), newline="", encoding="utf-8-sig") as table:
        (row,) = csv.DictReader(table)
    assert (row["text"][:2], row["tags"]) == ("'=", "'@odd")
    assert [each.name for each in run.errors(tags=file).tags] == ["@odd"]


def test_clips_play(opened):
    clips, labels = tones(8, rate=11_025)
    write_clips("clips", clips, ["high", *labels[1:]])
    page = opened(tk.fit("clips", effort="quick", **SPECTROGRAM).report())
    page.locator(".mistakes .card").first.focus()
    page.keyboard.press(" ")
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0")
    assert 0.15 < page.evaluate("document.querySelector('audio').duration") < 1.2


def test_it_works_inside_a_notebook(opened, erring):
    Path("notebook.html").write_text(erring.report()._repr_html_(), encoding="utf-8")
    frame = opened("notebook.html").frame_locator("iframe")
    frame.locator(".mistakes .card").first.press("a")
    expect(frame.locator(".tallies")).to_contain_text("wrong label")


def test_moved_data_is_named_and_found_again_but_an_edited_file_is_not_shown():
    write_arrays("scans", *noisy((15, 15), 0))
    run = tk.fit("scans", **FIXED)
    Path("scans").rename("moved")
    assert "--data FOLDER_OR_TABLE" in run.report().html
    assert "cannot be shown" not in run.report(data="moved").html
    edited = run.errors().mistakes[0]["path"].replace("scans", "moved")
    shutil.copy(write_arrays("new", *noisy((1,), 7))[0], edited)
    assert "1 of the examples cannot be shown" in run.report(data="moved").html


def test_a_report_needs_no_held_out_example_and_goes_with_its_model():
    run = tk.fit(*noisy((1, 1), 0), out="run", **FIXED)
    assert "No example was held out" in Path(run.report()).read_text(encoding="utf-8")
    tk.fit(*noisy((2, 2), 0), out="run", overwrite=True, **FIXED)
    assert not Path("run/report.html").exists()


def test_a_thousand_classes_of_any_model_make_a_small_page(opened):
    generator = np.random.default_rng(0)
    labels, scores = np.arange(5_000) % 1_000, generator.normal(size=(5_000, 1_000))
    scores[np.arange(5_000), labels] += 4
    report = tk.Report(labels, scores).save("any.html")
    assert len(report.html) < 2_000_000
    assert opened(report, 360).locator(".matrix tr").count() == 21
