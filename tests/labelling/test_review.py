"""The review page, in a real browser that opens only local files."""

import csv
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image

from boostcl_jax.images.reading import AUTO
from boostcl_jax.labelling import review
from boostcl_jax.labelling.review import Card
from boostcl_jax.sources.labelled import read_source
from tests import synthetic

NAMES = ["=1+1", '</script><b id="x">$style', 'a, "b"', "naïve 猫", "-5"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("there is no Chromium on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def files(tmp_path):
    def write(*names):
        for number, name in enumerate(names):
            Image.fromarray(synthetic.image(number, 0)).save(tmp_path / name)
        return [str(tmp_path / name) for name in names]

    return write


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of some cards. It must raise no error, and ask for nothing but itself."""
    context, faults = browser.new_context(offline=True), []

    def open_page(cards, classes=(), name="review.html"):
        review.write(tmp_path / name, "Title", cards, classes, AUTO)
        page, address = context.new_page(), (tmp_path / name).as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture
def pets(files):
    guesses = [("cat", 0.9), ("dog", 0.8), ("cat", 0.6), ("dog", 0.3), ("cat", 0.7)]
    return [Card(path, *guess) for path, guess in zip(files(*(f"{n}.png" for n in range(5))), guesses, strict=True)]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def label(page, text):
    press(page, "l")
    page.keyboard.insert_text(text)
    press(page, "Enter")


def read(table):
    names, images = read_source(table)
    return {Path(path).stem: names[number] for path, number in zip(images.images, images.labels, strict=True)}


def save(page):
    with page.expect_download() as download:
        press(page, "Control+s")
    target = download.value.path().with_name(download.value.suggested_filename)
    download.value.save_as(target)
    return target


def test_groups_and_their_images_come_doubtful_first(show, pets):
    page = show(pets)
    assert page.locator("h2").all_text_contents() == ["dog", "cat"]
    assert page.locator("small").all_text_contents() == [
        "30% 3.png",
        "80% 1.png",
        "60% 2.png",
        "70% 4.png",
        "90% 0.png",
    ]
    assert page.locator("figure img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 16


def test_only_what_was_confirmed_is_saved(show, pets):
    page = show(pets, ["cat", "dog"])
    press(page, "s", "Enter")
    label(page, "fox")
    assert page.text_content("#status") == "2 confirmed, 1 skipped, 2 to go"
    assert read(save(page)) == {"1": "dog", "2": "fox"}


def test_accepting_a_group_keeps_the_corrections_in_it(show, pets):
    page = show(pets, ["cat", "dog"])
    page.locator("figure").nth(3).click()
    label(page, "DO")  # which finds the known class
    page.get_by_text("Accept all").nth(1).click()
    press(page, "g")
    assert read(save(page)) == {"0": "cat", "1": "dog", "2": "cat", "3": "dog", "4": "dog"}


@pytest.mark.parametrize(("typed", "known"), [("Orange", "Orange-Juice"), ("apple", "pineapple"), ("1", "10")])
def test_a_new_name_is_not_taken_for_a_class_that_holds_it(show, pets, typed, known):
    page = show(pets, [known])
    label(page, typed)
    press(page, "l")
    page.keyboard.insert_text(typed)
    press(page, "ArrowDown", "Enter")
    assert read(save(page)) == {"3": typed, "1": known}


def test_a_name_that_is_not_utf_8_is_saved_as_in_a_written_table(show, files, tmp_path):
    cards = [Card(*files("caf\udce9 🍋.png"), "cat", 0.5)]
    page = show(cards)
    press(page, "Enter")
    review.write(tmp_path / "t.csv", "", cards, [], AUTO)
    for table in (save(page), tmp_path / "t.csv"):
        assert r"/caf\udce9 🍋.png" in table.read_text(encoding="utf-8")


def test_several_are_selected_by_keys_or_by_clicks(show, files):
    page = show([Card(path, "", None) for path in files(*(f"{n}.png" for n in range(12)))])
    press(page, "Enter", "g", "r", "Shift+ArrowRight")  # there is nothing to accept or repeat yet
    label(page, "fox")
    page.locator("figure").nth(4).click(modifiers=["Control"])
    press(page, "r")
    assert read(save(page)) == dict.fromkeys("0124", "fox")
    page.locator("figure").first.click()
    press(page, "ArrowDown")
    first, below = page.locator("figure").first.bounding_box(), page.locator("figure.selected").bounding_box()
    assert below["x"] == first["x"] and below["y"] > first["y"]


def test_work_and_its_undoing_survive_a_reload_and_stay_with_their_page(show, pets):
    page = show(pets)
    press(page, "g", "g")
    page.reload()
    assert page.text_content("#status").startswith("5 confirmed")
    press(page, "u")
    page.reload()
    assert read(save(page)) == {"1": "dog", "3": "dog"}
    assert show(pets[:4], name="next.html").text_content("#status").startswith("0 confirmed")


def test_a_label_that_came_with_an_image_can_be_kept(show, pets):
    page = show([card._replace(label="hen") for card in pets])
    press(page, "k", "Enter")
    assert read(save(page)) == {"3": "hen", "1": "dog"}


def test_names_stay_text_in_the_page_and_in_its_table(show, files):
    stems = ["<img src=x>", "=A1", 'q"uote', "a,b", "é"]
    page = show([Card(path, name, 0.5) for path, name in zip(files(*(f"{s}.png" for s in stems)), NAMES, strict=True)])
    assert page.locator("h2").all_text_contents() == NAMES
    press(page, *["Enter"] * 5, "l")
    assert page.locator("li").all_text_contents() == NAMES
    assert page.locator("#x").count() == 0
    press(page, "Escape")
    table = save(page)
    assert read(table) == dict(zip(stems, NAMES, strict=True))
    assert '"\'=1+1"' in table.read_text(encoding="utf-8")


def test_names_stay_text_in_a_written_table(files, tmp_path):
    paths = files(*(f"{n}.png" for n in range(5)))
    review.write(tmp_path / "t.csv", "", [Card(*pair, 0.5) for pair in zip(paths, NAMES, strict=True)], [], AUTO)
    with open(tmp_path / "t.csv", encoding="utf-8") as stream:
        assert not any(row["label"][0] in "=-" for row in csv.DictReader(stream))
    assert read(tmp_path / "t.csv") == dict(zip("01234", NAMES, strict=True))


def test_an_empty_page_takes_every_key(show):
    page = show([])
    press(page, "Enter", "g", "l", "s", "u", "ArrowDown", "ArrowRight")
    assert page.text_content("#status") == "0 confirmed, 0 skipped, 0 to go"


def test_two_thousand_images_stay_quick(show, files):
    (path,) = files("0.png")
    page = show([Card(path, f"class {number % 50}", number / 2000) for number in range(2000)])
    start = time.perf_counter()
    press(page, *["Enter", "ArrowDown"] * 10)
    assert page.text_content("#status").startswith("10 confirmed")
    assert time.perf_counter() - start < 10  # several times what a busy machine takes
