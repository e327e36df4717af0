"""Pointing, drawing and zooming on the web page's image."""

import json
import re

import numpy as np
import pytest

pytest.importorskip("selenium")

from selenium.webdriver import Keys

from helpers.constants import TOY_CLASSES
from helpers.matching import compute_coco_iou
from helpers.page import IMAGE, IMAGE_SIZE, approx_boxes
from helpers.servers import wait_until

MARKUP_CLASS = TOY_CLASSES[2]
SHIFT_MODIFIER = 8


def diagnose_box(server, box, label=None, **query):
    fields = {"boxes": json.dumps([{"box": box, "label": label}])}
    files = {"image": IMAGE}
    response = server.http.post("/anchors/diagnose", data=fields, files=files, params=query)
    return response.json()["boxes"][0]


def get_rendered_width(page):
    [(start, end)] = page.get_screen_boxes("#image")
    return end[0] - start[0]


def compute_luminance(css_color):
    """Return WCAG's relative luminance of `rgb(r, g, b)`."""
    channels = np.array(re.findall(r"[\d.]+", css_color)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ (0.2126, 0.7152, 0.0722)


@pytest.mark.parametrize("scale_index", [0, 2])
def test_cell_anchors_follow_pointer(page, server, scale_index):
    page.open_image()
    page.click_element(f"#scales label:nth-child({scale_index + 2})")
    pixel = [150, 70]
    page.send_mouse_event("mouseMoved", *page.to_screen(pixel))
    stride = (32, 16, 8)[scale_index]
    page.wait_for_text("#readout", f"P{scale_index} · stride {stride} · cell {45 // stride}, ")
    body = {"width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1], "pixel": pixel}
    fractions = server.http.post("/anchors/generate", json=body).json()["boxes"]
    anchors = np.array(fractions[3 * scale_index : 3 * scale_index + 3]) * (IMAGE_SIZE * 2)
    assert page.get_boxes(".mark.anchor") == approx_boxes(anchors)
    center = (anchors[0, :2] + anchors[0, 2:]) / 2
    half_cell = stride * IMAGE_SIZE[0] / 96 / 2
    cell = [*center - half_cell, *center + half_cell]
    assert page.get_boxes(".mark.cell") == approx_boxes([cell])
    script = "return arguments[0].isPointInStroke(new DOMPoint(arguments[1], arguments[2]))"
    assert page.run_script(script, page.find_element("#lines"), center[0], cell[3])
    assert not page.run_script(script, page.find_element("#lines"), *center)


def test_focused_detection_highlights_its_anchor(page, server):
    page.open_image()
    page.tab_to("#detections li")
    page.press_keys(Keys.DOWN)
    origin = server.detect(IMAGE, explain=True)["detections"][1]["origin"]
    assert page.get_boxes("#origin-marks .responsible") == approx_boxes([origin["anchor_box"]])


def test_verdict_follows_drawn_box_class_and_thresholds(page, server):
    page.open_image()
    page.drag_mouse([200, 150, 80, 40])
    box = [80, 40, 200, 150]
    entry = diagnose_box(server, box)
    assert "knows only these 3 classes" in page.wait_for_text("#verdict p", entry["reason"])
    assert page.get_boxes("#verdict-marks .drawn") == approx_boxes([box])
    assert page.get_boxes("#verdict-marks .responsible") == approx_boxes([entry["anchor_box"]])
    assert page.get_texts(".shapes b") == [f"{value:.2f}" for value in entry["shape_ious"]]
    assert page.get_texts("#evidence tr:last-child td")[0] == f"{entry['best']['iou']:.2f}"

    page.find_element("#label").send_keys(MARKUP_CLASS[0])
    page.set_slider("confidence", 0.99)
    changed_reason = diagnose_box(server, box, MARKUP_CLASS, confidence=0.99)["reason"]
    assert changed_reason != entry["reason"]
    page.wait_for_text("#verdict p", changed_reason)

    page.click_element("#clear")
    assert page.get_texts("#verdict *, #verdict-marks *, #curl-diagnose") == []


def test_remedy_button_applies_remedy(page, server):
    detections = server.detect(IMAGE)["detections"]
    boxes = np.round([item["box"] for item in detections])
    box = next(box for box in boxes if (box[2:] - box[:2]).min() > 40).tolist()
    remedy = diagnose_box(server, box, confidence=1)["remedy"]
    page.set_slider("confidence", 1)
    page.open_image()
    page.drag_mouse(box)
    page.wait_for_text("#verdict button", "Apply")
    page.click_element("#verdict button:last-of-type")
    page.wait_for_text("#verdict h3", "Detected, but check the class")
    page.wait_for_detections(server.detect(IMAGE, **{"confidence": 1} | remedy))
    assert page.get_texts("#confidence-value") == [f"{remedy['confidence']:.2f}"]
    page.click_element("#reset")
    page.wait_for_detections({"detections": detections})


def test_primary_button_is_remedy_and_not_near_remedy(page, server):
    entry = diagnose_box(server, [80, 40, 200, 150])
    entry |= {"near_remedy": {"confidence": 0.2}, "remedy": {"tile": 64}}
    script = """
        const [entry, done] = arguments;
        import("./static/js/verdict.js")
          .then(({ showVerdict }) => showVerdict({ boxes: [entry], false_positives: [] }, []))
          .then(done);"""
    page.browser.execute_async_script(script, entry)
    assert page.get_texts("#verdict button") == ["Apply confidence=0.2", "Apply tile=64"]
    assert page.get_texts("#verdict .primary") == ["Apply tile=64"]


def test_tiling_switch_draws_tiles(page, server):
    page.open_image()
    page.click_element("#tile")
    query = {"width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1], "tile": "auto"}
    tiles = server.http.get("/anchors", params=query).json()["tiles"]
    page.wait_for_text("#tile-value", f"{len(tiles)} tiles")
    assert page.get_boxes("#tile-marks .mark") == approx_boxes(tiles)
    page.wait_for_detections(server.detect(IMAGE, tile="auto"))
    page.click_element("#tile")
    wait_until(lambda: not page.get_texts("#tile-marks .mark"))


def test_labels_do_not_overlap(page):
    page.open_image()
    boxes = page.get_screen_boxes(".label").reshape(-1, 4)
    assert len(boxes) > 10
    assert not np.triu(compute_coco_iou(boxes, boxes), 1).any()


def test_labels_do_not_cover_small_drawn_box(page):
    page.open_image()
    x1, y1, x2, y2 = page.get_boxes(".label")[0].round().tolist()
    page.drag_mouse([x1, y1, x2, y2 + 5])
    page.wait_for_text("#verdict h3")
    drawn_box = page.get_screen_boxes("#verdict-marks .drawn").reshape(-1, 4)
    label_boxes = page.get_screen_boxes(".label").reshape(-1, 4)
    assert len(label_boxes) > 10
    assert compute_coco_iou(drawn_box, label_boxes).max() < 0.05  # Allows for rounding.


def test_labels_contrast_with_every_class_color(page):
    script = """
        const [done] = arguments;
        import("./static/js/detections.js").then(({ showDetections }) => {
          const origin = { scale: "P0", cell: [0, 0], anchor: [1, 1] };
          const detection = { box: [0, 0, 9, 9], label: "a", score: 1, origin };
          const detections = Array.from({ length: 80 }, (_, i) => ({ ...detection, class_id: i }));
          showDetections({ detections });
          const styles = [...document.querySelectorAll(".label")].map((e) => getComputedStyle(e));
          done(styles.map((style) => [style.backgroundColor, style.color]));
        });"""
    page.open_image()
    colors = page.browser.execute_async_script(script)
    assert len(colors) == 80
    for background, text in colors:
        assert (compute_luminance(background) + 0.05) / (compute_luminance(text) + 0.05) >= 4.5


def test_click_draws_no_box(page):
    page.open_image()
    page.drag_mouse([100, 100, 101, 101])
    assert page.get_texts(".mark.drawn, #curl-diagnose") == []


def test_wheel_zooms_at_pointer_and_shift_drag_pans(page):
    page.open_image()
    width = get_rendered_width(page)
    [position] = page.to_screen([100, 80])
    # A wheel event has integer coordinates, and the zoom multiplies their error.
    expected = [pytest.approx(position, abs=4)]
    page.send_mouse_event("mouseWheel", position, deltaX=0, deltaY=-600, button="none")
    wait_until(lambda: get_rendered_width(page) > 2 * width)
    assert page.to_screen([100, 80]) == expected
    page.drag_mouse([110, 90, 100, 80], modifiers=SHIFT_MODIFIER)
    wait_until(lambda: page.to_screen([110, 90]) == expected)
    assert page.get_texts(".mark.drawn") == []
    page.drag_mouse([110, 90, 113, 95])
    page.wait_for_text("#curl-diagnose code", "[110,90,113,95]")
    page.click_element("#zoom-fit")
    assert get_rendered_width(page) == width


def test_page_works_by_keyboard_alone(page, server):
    page.open_image()
    page.tab_to("#scales input")
    page.press_keys(Keys.RIGHT, Keys.RIGHT)
    page.tab_to("#viewport")
    page.wait_for_text("#readout", "P1 · stride 16 · cell 3, ")
    page.press_keys(Keys.LEFT, Keys.UP)
    page.wait_for_text("#readout", "cell 2, ")
    page.press_keys(Keys.ENTER, Keys.LEFT, Keys.ESCAPE)
    assert page.get_texts(".mark.drawn") == []
    page.press_keys(Keys.ENTER, Keys.RIGHT, Keys.RIGHT, Keys.DOWN, Keys.ENTER)
    box = [117, 73, 149, 83]  # While drawing, a step is a twentieth of the image.
    page.wait_for_text("#verdict p", diagnose_box(server, box)["reason"])
    assert page.get_boxes("#verdict-marks .drawn") == approx_boxes([box])
    width = get_rendered_width(page)
    page.press_keys("+")
    assert get_rendered_width(page) == pytest.approx(1.5 * width, abs=1)


def test_page_works_by_touch_on_phone(phone_page):
    page = phone_page
    page.open_image(name=f"{'long' * 30}.jpg")
    page.click_element("#scales label:nth-child(2)")
    page.drag_fingers([[300, 20]])
    page.wait_for_text("#readout", "cell 2, ")
    page.drag_fingers([[40, 40], [100, 40], [200, 50]])
    assert page.get_texts(".mark.drawn") == []  # Outside drawing mode, a finger only scrolls.
    page.click_element("#draw")
    page.drag_fingers([[40, 40], [100, 100], [200, 160]])
    page.wait_for_text("#verdict h3")
    assert page.get_boxes("#verdict-marks .drawn") == approx_boxes([[40, 40, 200, 160]], 2)
    assert page.run_script("return document.documentElement.scrollWidth") == 360


def test_pinch_zooms_on_phone(phone_page):
    page = phone_page
    page.open_image()
    width = get_rendered_width(page)
    page.drag_fingers([[140, 100], [120, 100], [100, 100]], [[180, 100], [200, 100], [220, 100]])
    wait_until(lambda: get_rendered_width(page) == pytest.approx(3 * width, rel=0.05))


def test_small_box_zooms_in_on_phone(phone_page):
    page = phone_page
    page.open_image()
    page.click_element("#draw")
    page.drag_fingers([[150, 80], [153, 110]])
    wait_until(lambda: page.is_displayed("#zoom-hint"))
    page.drag_fingers([[150, 90], [153, 110]])
    page.wait_for_text("#curl-diagnose code", "[150,90,153,110]")
