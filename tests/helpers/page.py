"""A page object for the web page. Points and boxes are in image pixels."""

import json

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from helpers.images import make_image
from helpers.servers import wait_until

IMAGE_SIZE = (320, 200)  # In the toy model's input, this leaves padding above and below.
IMAGE = make_image(*IMAGE_SIZE)

_MAX_TAB_STOPS = 25


def approx_boxes(boxes, tolerance=1):
    return pytest.approx(np.array(boxes), abs=tolerance)


class Page:
    """What a user can do and see."""

    def __init__(self, browser, directory):
        self.browser = browser
        self.directory = directory
        self.run_script = browser.execute_script

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click_element(self, selector):
        self.find_element(selector).click()

    def is_displayed(self, selector):
        return self.find_element(selector).is_displayed()

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run_script(script, selector)

    def wait_for_text(self, selector, text=""):
        """Return the text of a matching element, once it is not empty and contains `text`."""
        return wait_until(lambda: next((t for t in self.get_texts(selector) if text in t), None))

    def select_file(self, content, name="blocks.jpg"):
        path = self.directory / name
        path.write_bytes(content)
        self.find_element("#file").send_keys(str(path))

    def open_image(self, content=IMAGE, name="blocks.jpg"):
        self.select_file(content, name)
        self.wait_for_text("#filename", name)

    def get_image_size(self):
        return [int(side) for side in self.get_texts("#size")[0].split("\N{MULTIPLICATION SIGN}")]

    def get_screen_boxes(self, selector):
        """Return the top left and bottom right corners (N, 2, 2) of the visible elements."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((element) => element.style.visibility !== "hidden")
            .map((element) => element.getBoundingClientRect())
            .map((rect) => [rect.left, rect.top, rect.right, rect.bottom])"""
        return np.array(self.run_script(script, selector)).reshape(-1, 2, 2)

    def get_boxes(self, selector):
        """Return the rendered positions of elements, relative to the rendered image."""
        [(start, end)] = self.get_screen_boxes("#image")
        fractions = (self.get_screen_boxes(selector) - start) / (end - start)
        return (fractions * self.get_image_size()).reshape(-1, 4)

    def to_screen(self, *points):
        [(start, end)] = self.get_screen_boxes("#image")
        positions = start + (end - start) * np.array(points) / self.get_image_size()
        return [{"x": x, "y": y} for x, y in positions.tolist()]

    def send_mouse_event(self, event_type, position, **fields):
        event = {"type": event_type, "button": "left", "clickCount": 1} | position | fields
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def drag_mouse(self, box, **fields):
        start, end = self.to_screen(box[:2], box[2:])
        self.send_mouse_event("mousePressed", start, **fields)
        self.send_mouse_event("mouseMoved", end, **fields)
        self.send_mouse_event("mouseReleased", end, **fields)

    def drag_fingers(self, *paths):
        """Move each finger along a list of points. All lists have the same length."""
        first, *others = zip(*(self.to_screen(*path) for path in paths), strict=True)
        events = [
            ("touchStart", first),
            *(("touchMove", step) for step in others),
            ("touchEnd", []),
        ]
        for event_type, positions in events:
            event = {"type": event_type, "touchPoints": list(positions)}
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)

    def press_keys(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(_MAX_TAB_STOPS):
            self.press_keys(Keys.TAB)
            if self.run_script("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"the Tab key never reaches {selector}")

    def set_slider(self, name, value):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.run_script(script, self.find_element(f"#{name}"), value)

    def copy_command(self, name):
        """Click a command's copy button, and return what is then pasted."""
        self.click_element(f"#curl-{name} button")
        self.wait_for_text(f"#curl-{name} button", "Copied")
        script = "return document.body.appendChild(document.createElement('textarea'))"
        textarea = self.run_script(script)
        textarea.send_keys(Keys.CONTROL, "v")
        return textarea.get_property("value")

    def wait_for_detections(self, result):
        """Wait until the page lists the detections of a `/detect` result, and check their boxes."""
        labels = [item["label"] for item in result["detections"]]
        wait_until(lambda: self.get_texts("#detections b") == labels)
        expected = np.array([item["box"] for item in result["detections"]]).reshape(-1, 4)
        actual = self.get_boxes("#detection-marks .mark")[::-1]
        assert actual[:, :2] == approx_boxes(expected[:, :2])
        is_wider_than_border = (expected[:, 2:] - expected[:, :2] > 8).all(axis=1)
        assert actual[is_wider_than_border] == approx_boxes(expected[is_wider_than_border])

    def pop_requested_urls(self):
        """Return the URLs that the browser has requested since the last call."""
        entries = self.browser.get_log("performance")
        events = (json.loads(entry["message"])["message"] for entry in entries)
        requests = (event for event in events if event["method"] == "Network.requestWillBeSent")
        urls = {event["params"]["request"]["url"] for event in requests}
        return {url for url in urls if not url.startswith(("data:", "blob:", "chrome"))}
