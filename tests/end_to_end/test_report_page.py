"""The report's page: as a file, and in Chromium, in a wide and a narrow window, without a pointer."""

import base64
import csv
import io
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from browser import Page, start_chromium
from helpers import NO_PIXELS, ODD_NAMES, SCR, edited, give_odd_names, read, sgg, tiny, write
from PIL import Image
from selenium.webdriver import Keys

from maskrcnn_benchmark.evaluation.outcomes import Outcomes

pytestmark = pytest.mark.xdist_group("page")

PLAIN, WITH_SCR, COPY = "MOTIFS", "MOTIFS + SCR", "</script><b>copy & #1"
CARD = ".card:first-child"
LEFT = f"{CARD} > .panels > :nth-child(2)"
IMAGE = "<b>train_0000"


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    """Three rows, tested on 24 images. The first image has one pair, of tiny objects, with every predicate."""
    root = tmp_path_factory.mktemp("runs")

    def with_a_hard_image(content):
        give_odd_names(content)
        first = content["images"][0]
        first["boxes"][:2] = [[60, 60, 62, 62], [63, 60, 65, 62]]
        first["relations"] = [[0, 1, predicate] for predicate in range(1, 9)]

    train = edited(shapes / "shapes/test.json", root / "train.json", give_odd_names)
    test = edited(shapes / "shapes/train.json", root / "<b>&test.json", with_a_hard_image)
    for name, overrides in {"plain": [], "scr": SCR}.items():
        sgg("train", *tiny(shapes, root / name, *NO_PIXELS, "DATASETS.TRAIN", train, "DATASETS.TEST", test, *overrides))
    shutil.copytree(root / "plain/inference", root / "third/0/inference")
    write(root / "third/.sgg-row", {"name": COPY, "place": 0})
    return root


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sgg("report", runs / "plain", runs / "scr", runs / "third", "--images", IMAGE, "--output", folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as browser:
        yield browser


@pytest.fixture(params=[1280, 800])
def page(browser, report, request):
    browser.set_window_size(request.param, 900)
    browser.get((report / "report.html").as_uri())
    page = Page(browser)
    assert page.value("innerWidth") == request.param
    yield page
    assert not browser.get_log("browser") and not page.texts("b:not(code b)")  # no error, and no name became markup


def stored(runs, name, file="metrics.json"):
    return read(next(runs.glob(f"{name}/inference/*/{file}")))


def predicate_rows(page):
    rows = page.each("#predicate-table tbody tr", "[...node.cells].map((cell) => cell.textContent)")
    return {predicate: cells for predicate, *cells in rows}


def choose_a_confusion(page):
    page.choose("predicate", ODD_NAMES[0])
    confusion = page.each("[name=confusion] option:enabled", "node.value")[1]
    page.choose("confusion", confusion)
    return confusion


def show_the_hard_image(page):
    """Returns the selector of its card."""
    page.browser.get(f"{page.browser.current_url}?shown=24")
    [place] = [place for place, title in enumerate(page.texts(".card > h3"), 1) if IMAGE in title]
    return f".card:nth-child({place})"


def test_a_view_survives_back_a_reload_and_a_link(page):
    def view():
        return page.each("select", "node.value"), page.texts("#mistake-count, .card h3, .card h4, .card p")

    at_first = view()
    page.choose("order", "loss")
    page.choose("left", WITH_SCR)
    page.choose("right", COPY)
    choose_a_confusion(page)
    chosen, address = view(), page.browser.current_url
    assert chosen[1] != at_first[1] and page.texts(f"{CARD} h4") == ["Annotated", WITH_SCR, COPY]

    page.browser.get("about:blank")
    page.browser.back()
    assert view() == chosen
    page.browser.refresh()
    assert view() == chosen
    page.browser.get("about:blank")
    page.browser.get(address)
    assert view() == chosen and abs(page.boxes("#mistakes h2")[0]["top"]) < 50


def test_a_photograph_stays_and_is_shown_under_every_run(page):
    confusion = choose_a_confusion(page)
    titles = page.texts(".card > h3")
    assert titles and page.texts(f"{CARD} h4") == ["Annotated", PLAIN, WITH_SCR]
    _, left, right = page.boxes(f"{CARD} .photograph")
    assert left["top"] == right["top"] and left["right"] <= right["left"]

    page.choose("left", COPY)
    assert page.texts(".card > h3") == titles and page.chosen("confusion") == confusion
    page.focus(f"{CARD} summary")
    page.press(Keys.ENTER)
    page.browser.implicitly_wait(2)
    page.find(f"{CARD} details .panel")
    assert page.texts(f"{CARD} h4") == ["Annotated", COPY, WITH_SCR, PLAIN]
    [photograph] = set(page.each(f"{CARD} image", "node.getAttribute('href')"))
    assert photograph.startswith("data:image/jpeg")


def test_the_predicates_that_gained_and_lost_most(page, runs):
    plain, scr = stored(runs, "plain"), stored(runs, "scr")
    gains = 100 * (np.array(scr["per_predicate"]["R@100"]) - plain["per_predicate"]["R@100"])
    assert gains.max() > 0 > gains.min()
    for order, expected in {"gain": sorted(gains, reverse=True), "loss": sorted(gains)}.items():
        page.choose("order", order)
        assert [float(cells[3]) for cells in predicate_rows(page).values()] == pytest.approx(expected, abs=0.051)

    # For this many images, the bootstrap is close to the normal interval of the images' differences.
    outcomes = [Outcomes.from_text(stored(runs, name, "details.json")["outcomes"]) for name in ("plain", "scr")]
    changes = 100.0 * (outcomes[1].ranks < 100) - 100.0 * (outcomes[0].ranks < 100)
    margins = {}
    for predicate, (count, _, _, difference, interval, _) in predicate_rows(page).items():
        rows = outcomes[0].predicates == plain["predicates"].index(predicate) + 1
        by_image = [changes[rows & (outcomes[0].images == image)].mean() for image in set(outcomes[0].images[rows])]
        assert int(count) == rows.sum() and (interval == "-") == (len(by_image) < 10)
        if interval != "-":
            low, high = map(float, interval.removesuffix(" *").split(" to "))
            margins[predicate] = max(float(difference) - low, high - float(difference))
            assert margins[predicate] == pytest.approx(1.96 * np.std(by_image, ddof=1) / len(by_image) ** 0.5, rel=0.25)
            assert interval.endswith("*") == (low > 0 or high < 0)
    assert any(margins.values())

    page.value("document.querySelector('#predicate-table tbody tr:nth-child(4)').scrollIntoView()")
    assert page.boxes("#predicate-table")[0]["top"] < -50 and abs(page.boxes("#predicate-table thead")[0]["top"]) < 1


def test_small_objects_are_not_covered_and_can_be_enlarged(page):
    truth = f"{show_the_hard_image(page)} .truth"
    [photograph], (subject, object_) = page.boxes(f"{truth} svg"), page.boxes(f"{truth} .name")
    assert not page.texts(f"{truth} svg text") and min(subject["top"], object_["top"]) >= photograph["bottom"]
    assert subject["right"] <= object_["left"]
    [small] = page.boxes(f"{truth} rect.subject")
    page.focus(f"{truth} .photograph")
    page.press(Keys.ENTER)
    assert page.boxes("dialog[open] rect.subject")[0]["width"] > 1.4 * small["width"] > 0
    page.press(Keys.ESCAPE)
    assert not page.texts("dialog[open]") and page.has_focus(f"{truth} .photograph")


def test_all_is_legible_and_nothing_is_cut_off(page):
    page.each("details", "node.open = true")
    width = page.value("document.documentElement.clientWidth")
    assert page.value("document.documentElement.scrollWidth") == width
    assert "R@100" in page.texts(".metrics th") and max(box["right"] for box in page.boxes("th, td")) <= width
    assert min(box["width"] for box in page.boxes(".card .photograph")) >= 350
    assert min(page.each("body *", "parseFloat(getComputedStyle(node).fontSize)")) >= 12
    # The plots by predicate are 10 inches wide, and their names 8 points high.
    [shown_width] = page.each("img[alt^='Most frequent']", "node.width")
    assert 8 / 72 * shown_width / 10 >= 11


def test_the_keyboard_reaches_everything(page):
    page.tab_to("nav a[href='#predicates']")
    page.press(Keys.ENTER)
    page.tab_to("#predicate-table a")
    predicate = page.value("document.activeElement.textContent")
    page.press(Keys.ENTER)
    assert page.has_focus("[name=predicate]") and page.chosen("predicate") == predicate
    page.press(Keys.HOME)

    page.tab_to(f"{LEFT} input")
    drawn = set()
    for _ in range(3):
        page.press(Keys.DOWN)
        [item], [caption] = page.texts(f"{LEFT} label:has(:checked)"), page.texts(f"{LEFT} figcaption")
        assert item.startswith(caption)
        drawn.add(str(page.each(f"{LEFT} rect", "node.outerHTML")))
    assert len(drawn) == 3

    page.focus(".card:last-child summary")
    page.tab_to("#more", at_most=1)
    page.press(Keys.ENTER)
    assert len(page.texts(".card")) == 12 and page.has_focus(".card:nth-child(7) > h3")
    assert page.boxes("#mistake-menus")[0]["bottom"] <= page.boxes(":focus")[0]["top"] < page.value("innerHeight")


def test_another_predicate_starts_at_its_first_result_with_a_count(page, runs):
    page.value("document.querySelector('.card:nth-child(5)').scrollIntoView()")
    [fifth] = page.boxes(".card:nth-child(5)")
    page.choose("right", COPY)
    assert page.boxes(".card:nth-child(5)")[0]["top"] == pytest.approx(fifth["top"], abs=1)  # a run moves nothing

    page.choose("predicate", ODD_NAMES[0])
    [menus], [first] = page.boxes("#mistake-menus"), page.boxes(f"{CARD} > h3")
    assert menus["top"] == pytest.approx(0, abs=1) and 0 <= first["top"] - menus["bottom"] < 30
    [count] = page.texts("#mistake-count")
    assert re.fullmatch(rf"Showing {len(page.texts('.card'))} of \d+ images\.", count)


def test_a_card_explains_itself(page):
    card = show_the_hard_image(page)
    left = f"{card} > .panels > :nth-child(2)"
    assert page.texts(f"{card} h4") == ["Annotated", PLAIN, WITH_SCR]
    assert re.fullmatch(r"Its triplet for this pair, then its best 10 of \d+", page.texts(f"{left} legend")[0])
    [said] = page.texts(f"{left} figcaption i")
    page.focus(f"{card} .truth input:checked")
    verdicts = {}
    for _ in range(8):
        page.press(Keys.DOWN)
        true, verdict = page.texts(f"{card} > h3 i, {left} > p")
        verdicts[true.strip()] = verdict
        assert len(page.texts(f"{left} .is-right")) == (true == said)
    assert re.fullmatch(r"Found\. It is at rank \d+\.", verdicts.pop(said.strip())) and len(verdicts) == 7
    reason = "Both are annotated, but a pair gets only one predicate."
    for true, verdict in verdicts.items():
        assert verdict == f"Missed. It says “{said.strip()}”, not “{true}”. {reason}"


def test_only_what_one_run_missed_and_the_other_found(page):
    page.choose("by", "right-only")
    verdicts = page.each(".card", "[...node.querySelectorAll('strong')].map((each) => each.textContent)")
    assert verdicts and all(pair == ["Found.", "Missed."] for pair in verdicts)


def test_a_run_has_one_colour_and_a_predicate_one_recall(page, report):
    swatches = page.each(".swatch", "[node.nextSibling.textContent, getComputedStyle(node).backgroundColor]")
    colours = dict(swatches)
    assert len(set(map(tuple, swatches))) == len(set(colours.values())) == 3
    drawn = {
        "Up and": set(colours),
        "Most frequent": set(colours),
        "Losses": {PLAIN, WITH_SCR},
        f"{WITH_SCR}: means": {WITH_SCR},
    }
    for caption, names in drawn.items():
        [source] = page.each(f"img[alt^='{caption}']", "node.src")
        picture = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("RGB")
        inks = np.array([ink for _, ink in picture.getcolors()])
        distances = {
            name: np.abs(inks - np.array(re.findall(r"\d+", colour), int)).max(1).min()
            for name, colour in colours.items()
        }
        assert {name for name, distance in distances.items() if distance < 16} == names, caption

    with (report / "predicates.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == PLAIN]
    shown = {predicate: float(cells[1]) for predicate, cells in predicate_rows(page).items()}
    assert shown == pytest.approx({row["predicate"].lstrip("'"): float(row["recall"]) for row in rows}, abs=0.051)
    assert set(page.texts("[name=predicate] option")) == {"Any predicate", *shown}  # with no figure of their own


def test_the_intervals_are_said_in_plain_words(page, runs, tmp_path):
    sgg("compare", runs / "plain", runs / "scr", "--output", tmp_path / "gaps.json")
    expected = {"Higher": [], "Lower": [], "Could be chance": []}
    for metric in ("mR@100", "R@100", "F@100"):
        gap = read(tmp_path / "gaps.json")["metrics"][metric]
        verdict = "Higher" if gap["low"] > 0 else "Lower" if gap["high"] < 0 else "Could be chance"
        expected[verdict].append(f"{metric} {100 * gap['difference']:+.1f}")
    of_scr = page.each(".answer tbody tr:first-child td", "[...node.children].map((each) => each.textContent)")
    assert page.texts(".answer thead th") == [f"Against {PLAIN}", *expected] and of_scr == list(expected.values())
    assert all("These rows have one seed" in note for note in page.texts(".answer + .note, #predicate-notes"))
    metrics = {text.partition("@")[0] for text in page.texts(".metrics th") if "@" in text}
    assert set(page.texts("dt")) == metrics >= {"F", "pR"}


def test_the_page(runs, report):
    page, tags, links = (report / "report.html").read_text(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

    Reader().feed(page)
    assert all(link.startswith(("data:image/", "#")) for link in links) and "link" not in tags
    assert "&lt;b&gt;&amp;test.json" in page and "Image &lt;b&gt;" in page and "<b>&" not in page
    assert re.findall(r"<h2>(.*)</h2>", page) == [
        "Which run is better?",
        "On which predicates?",
        "What do the mistakes look like?",
        "Config differences",
        "Figures for a paper",
    ]
    assert re.findall(r"<summary>(.*)</summary>", page)[1:] == [
        "Recall by predicate",
        "Predicate distribution",
        "Confusions",
        "Training",
        "The loss by predicate",
        "Hits, misses and false relations",
    ]
    assert "figures/trade_off.pdf" in page
    assert "MODEL.ROI_RELATION_HEAD.LOSS.NAME <b>scr</b>" in page and "SOLVER.BASE_LR" not in page
    tables = {"tables.md", "tables.tex", "tables.csv", "predicates.csv", "differences.md"}
    assert {path.name for path in report.glob("[!.]*")} == {"report.html", "figures", *tables}
    figures = list(report.glob("figures/*.pdf"))
    assert len(figures) == page.count("<img ") and all(b"/Type3" not in file.read_bytes() for file in figures)
    assert "| MOTIFS + SCR | MODEL.ROI\\_RELATION\\_HEAD.LOSS.NAME | scr |" in (report / "differences.md").read_text()
    result = read(next(runs.glob("plain/inference/*/metrics.json")))
    rows = [
        row for row in csv.DictReader(io.StringIO((report / "predicates.csv").read_text())) if row["model"] == "MOTIFS"
    ]
    counts = {row["predicate"].lstrip("'"): int(row["test_relations"]) for row in rows}
    assert counts == dict(zip(result["predicates"], result["predicate_counts"], strict=True))


def test_the_error_view_counts_every_miss(runs, report):
    [test] = json.loads(re.search(r'id="data">(.*?)</script>', (report / "report.html").read_text())[1])["tests"]
    [folder] = runs.glob("plain/inference/*")
    confusion = read(folder / "details.json")["confusion"]
    errors = test["mistakes"]["runs"][0]["errors"]
    assert errors and all(confusion[true - 1][taken_for - 1] >= count for true, taken_for, count in errors)
    relations = sum(test["recalls"]["counts"])
    assert sum(count for _, _, count in errors) == round(
        (1 - read(folder / "metrics.json")["metrics"]["A@100"]) * relations
    )
