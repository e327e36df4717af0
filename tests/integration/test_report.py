"""The evaluation report, opened from disk in headless Chromium."""

import json
from dataclasses import replace

import pytest

from helpers.constants import TOY_CLASSES
from helpers.evaluation import write_self_labeled_dataset
from yolomodel.datasets import read_dataset
from yolomodel.evaluation.analysis import analyze_model
from yolomodel.evaluation.report import write_report

pytest.importorskip("selenium")

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

MARKUP_FILE_NAME = '"><img src=x onerror=alert(1)> é.png'


@pytest.fixture(scope="module")
def report_path(toy, tmp_path_factory):
    """The labels are the model's detections. In the first image, each has the next class."""
    directory = write_self_labeled_dataset(toy, tmp_path_factory.mktemp("report"), {"val": 6})
    first, *others = read_dataset(directory).samples
    path = first.path.rename(first.path.with_name(MARKUP_FILE_NAME))
    samples = [replace(first, path=path, class_ids=(first.class_ids + 1) % 3), *others]
    analysis = analyze_model(toy, samples, TOY_CLASSES, split="val", trial_image_count=0)
    return write_report(analysis, directory / "report")


@pytest.fixture
def page(browser, report_path):
    browser.get_log("performance")
    browser.get(report_path.as_uri())
    yield browser
    assert browser.get_log("browser") == []


def get_visible(page, selector, expression="element.textContent"):
    script = f"""return [...document.querySelectorAll(arguments[0])]
        .filter((element) => element.checkVisibility()).map((element) => {expression})"""
    return page.execute_script(script, selector)


def press_keys(page, *keys):
    ActionChains(page).send_keys(*keys).perform()


def test_report_loads_nothing_else(page, report_path):
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    urls = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in urls if not url.startswith("data:")} == {report_path.as_uri()}
    script = """const image = new Image();
        image.src = document.querySelector("image").href.baseVal;
        return image.decode().then(() => image.width)"""
    assert page.execute_script(script) == 96


def test_report_shows_names_as_text(page):
    assert page.find_elements(By.TAG_NAME, "img") == []
    assert MARKUP_FILE_NAME in get_visible(page, "#images .file")
    assert MARKUP_FILE_NAME in get_visible(page, "#labels .file")
    for selector in ("#classes tbody th", ".matrix thead th", ".chart .legend li"):
        assert TOY_CLASSES[2] in get_visible(page, selector)


def test_report_filters_by_keyboard(page):
    assert len(get_visible(page, "#images .item")) == 6
    press_keys(page, Keys.TAB, "motorbike")
    assert set(get_visible(page, "#classes tbody th")) == {"motorbike", "all"}
    assert set(get_visible(page, "#images .error", "element.dataset.classIds")) == {"1"}
    press_keys(page, Keys.TAB, "missed")
    assert set(get_visible(page, "#images .error", "element.dataset.kind")) == {"missed"}
    assert get_visible(page, "#images .file") == [MARKUP_FILE_NAME]
    assert get_visible(page, "#images output") == ["1 of 6"]
    assert get_visible(page, "#labels .item") == []


def test_report_opens_verdicts_by_keyboard(page):
    page.find_element(By.CSS_SELECTOR, "summary:has(.missed)").send_keys(Keys.ENTER)
    press_keys(page, Keys.TAB)
    assert " missed, " in page.switch_to.active_element.text
    assert get_visible(page, ".highlighted", "element.dataset.kind") == ["missed"]
    press_keys(page, Keys.ESCAPE)
    assert get_visible(page, "details li") == []
    assert page.switch_to.active_element.tag_name == "summary"


def test_report_shows_more_suspects_on_request(page):
    [total_count] = map(int, get_visible(page, "#labels output"))
    page.execute_script(
        """document.querySelector("#labels").dataset.pageSize = 2;
        document.querySelector("#filters").dispatchEvent(new Event("change"))"""
    )
    assert total_count > len(get_visible(page, "#labels .item")) == 2
    page.find_element(By.CSS_SELECTOR, "#labels button").send_keys(Keys.ENTER)
    assert len(get_visible(page, "#labels .item")) == min(4, total_count)
    assert page.switch_to.active_element == page.find_elements(By.CSS_SELECTOR, "#labels .item")[2]


def test_report_shows_whole_file_names_of_suspects(page):
    overflows = get_visible(page, "#labels .file", "element.scrollWidth - element.clientWidth")
    assert set(overflows) == {0}
