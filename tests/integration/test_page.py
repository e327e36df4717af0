"""The web page's requests and their failures, in headless Chromium against a real server."""

import io
import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import ExifTags, Image

pytest.importorskip("selenium")

from selenium.webdriver import Keys

from helpers.constants import TOY_CLASSES
from helpers.images import make_image, make_pixels
from helpers.page import IMAGE, IMAGE_SIZE
from helpers.servers import run_server, wait_until
from yolomodel.metadata import read_model

MARKUP_CLASS = TOY_CLASSES[2]
API_KEY = "clé 'secrète'"

# Delays the first response whose URL contains some text until `release()`, and ignores any abort.
DELAY_RESPONSE_SCRIPT = """
const [text, originalFetch] = [arguments[0], fetch];
window.fetch = async (url, options) => {
  if (!url.includes(text)) return originalFetch(url, { ...options, signal: null });
  const response = await originalFetch(url, { ...options, signal: null });
  const body = await response.json();
  await new Promise((resolve) => (window.release = resolve));
  return { ok: true, json: async () => body };
};
"""
FAIL_NEXT_REQUEST_SCRIPT = """
const originalFetch = fetch;
window.fetch = async () => {
  window.fetch = originalFetch;
  throw new TypeError("Failed to fetch");
};
"""


def run_command(command, directory, **env):
    if not shutil.which("curl"):
        pytest.skip("requires curl")
    process = subprocess.run(
        command, shell=True, cwd=directory, env=os.environ | env, capture_output=True, check=True
    )
    return json.loads(process.stdout)


def save_model(source_path, path, **metadata_changes):
    graph, metadata = read_model(source_path)
    metadata.model_copy(update=metadata_changes).write_to_graph(graph)
    path.write_bytes(graph.SerializeToString())
    return path


def test_header_shows_model_device_and_precision(page, server):
    precision = server.http.get("/health").json()["precision"]
    assert page.get_texts("#model, #device, #precision") == ["toy", "cpu", precision]


def test_sample_loads_without_request_to_other_host(page, server):
    page.click_element("#sample")
    page.wait_for_detections(server.detect(server.http.get("/static/sample.jpg").content))
    assert {url.startswith(f"{server.url}/") for url in page.pop_requested_urls()} == {True}


def test_docs_render_without_request_to_other_host(page, server):
    page.click_element("a[href=docs]")
    page.wait_for_text(".opblock-summary-path", "/anchors/diagnose")
    urls = page.pop_requested_urls()
    assert f"{server.url}/openapi.json" in urls
    assert [url for url in urls if not url.startswith(f"{server.url}/")] == []


def test_docs_show_diagnose_example_without_null_coordinates(page, server):
    page.click_element("a[href=docs]")
    page.wait_for_text(".opblock-summary-path", "/anchors/diagnose")
    page.click_element("[data-path='/anchors/diagnose']")
    example = json.loads(page.wait_for_text(".responses-table .example", "anchor_box"))
    assert example["boxes"][0]["anchor_box"] == [123.4, 222.1, 320, 541.8]
    assert "[null" not in json.dumps(example)


def test_docs_diagnose_form_succeeds_with_its_default_boxes(page):
    page.click_element("a[href=docs]")
    page.wait_for_text(".opblock-summary-path", "/anchors/diagnose")
    page.click_element("[data-path='/anchors/diagnose']")
    page.wait_for_text(".body-param-content-type option", "multipart/form-data")
    page.find_element(".body-param-content-type select").send_keys("multipart")
    if page.get_texts(".try-out__btn:not(.cancel):not(.reset)"):
        page.click_element(".try-out__btn")
    page.wait_for_text(".execute")
    (path := page.directory / "blocks.jpg").write_bytes(IMAGE)
    page.find_element(".opblock input[type=file]").send_keys(str(path))
    page.click_element(".execute")
    assert page.wait_for_text(".live-responses-table tbody .response-col_status") == "200"


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', { dataTransfer: data, bubbles: true })",
        "new ClipboardEvent('paste', { clipboardData: data, bubbles: true })",
    ],
    ids=["drop", "paste"],
)
def test_page_accepts_image_from_event(page, server, event):
    script = f"""const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(arguments[0])], "blocks.jpg"));
        document.body.dispatchEvent({event});"""
    page.run_script(script, list(make_image()))
    page.wait_for_detections(server.detect(make_image()))
    assert page.is_displayed("#save") == ("paste" in event)


def test_sliders_change_detections_after_file_changes_on_disk(page, server):
    page.open_image()
    (page.directory / "blocks.jpg").write_bytes(make_image(seed=1))
    counts = set()
    for query in ({"confidence": 0.25, "iou": 0.1}, {"confidence": 0.4, "iou": 0.1}):
        for name, value in query.items():
            page.set_slider(name, value)
        page.wait_for_detections(result := server.detect(IMAGE, **query))
        counts.add(len(result["detections"]))
    assert len(counts - {0}) == 2


def test_slider_agrees_with_request_after_back_navigation(page, server):
    page.set_slider("confidence", 0.6)
    page.click_element("a[href=docs]")
    page.wait_for_text(".opblock-summary-path")
    page.browser.back()
    page.open_image()
    confidence = float(page.wait_for_text("#confidence-value"))
    assert page.find_element("#confidence").get_property("valueAsNumber") == confidence
    page.wait_for_detections(server.detect(IMAGE, confidence=confidence))


@pytest.mark.parametrize(
    ("format", "orientation"), [("JPEG", 6), ("WEBP", 3), ("TIFF", 1), ("HEIF", 1)]
)
def test_image_is_shown_as_server_decodes_it(page, server, format, orientation):
    if format == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = io.BytesIO()
    Image.fromarray(make_pixels(*IMAGE_SIZE)).save(content, format, exif=exif)
    page.open_image(content.getvalue(), f"blocks.{format}")
    page.wait_for_detections(server.detect(content.getvalue()))
    expected = np.rot90(make_pixels(*IMAGE_SIZE), {1: 0, 3: 2, 6: -1}[orientation])
    assert page.get_image_size() == [expected.shape[1], expected.shape[0]]
    page.set_slider("confidence", 1)
    page.wait_for_detections({"detections": []})
    screenshot = Image.open(io.BytesIO(page.find_element("#image").screenshot_as_png))
    actual = np.array(screenshot.convert("RGB").resize(page.get_image_size()), int)
    assert np.abs(actual - expected).mean() < 15


def test_labels_and_file_names_stay_text(page):
    page.open_image(name="<img src=x onerror=alert(1)>.jpg")
    assert MARKUP_CLASS in page.get_texts("#detections b")
    page.wait_for_text(".label", MARKUP_CLASS)
    assert page.get_texts("img[src=x], .label *, #detections b *, #filename *, code *") == []


def test_stale_response_does_not_overwrite_newer_one(page, server):
    page.open_image()
    page.run_script(DELAY_RESPONSE_SCRIPT, "confidence=0.99")
    page.set_slider("confidence", 0.99)
    wait_until(lambda: page.run_script("return Boolean(window.release)"))
    page.set_slider("confidence", 0.4)
    page.wait_for_detections(expected := server.detect(IMAGE, confidence=0.4))
    # The released request fetches the model and the layout, which these later fetches outlast.
    script = """release();
        fetch("model").then(() => fetch("anchors")).then(() => setTimeout(arguments[0], 100))"""
    page.browser.execute_async_script(script)
    assert len(page.get_texts("#detections li")) == len(expected["detections"]) > 0


def test_failed_request_marks_results_stale_until_retry(page, server):
    page.open_image()
    page.run_script(FAIL_NEXT_REQUEST_SCRIPT)
    page.set_slider("confidence", 0.4)
    page.wait_for_text("#notice-text", "cannot be reached")
    page.click_element("#dismiss")
    assert page.is_displayed("#stale")
    page.click_element("#refresh")
    page.wait_for_detections(server.detect(IMAGE, confidence=0.4))
    assert not page.is_displayed("#stale")


def test_error_shows_server_message_and_keeps_image(page, server):
    page.open_image()
    page.select_file(IMAGE[:1000], "truncated.jpg")
    response = server.http.post("/detect", content=IMAGE[:1000])
    page.wait_for_text("#notice-text", response.json()["error"]["message"])
    assert page.is_displayed("#notice")
    assert page.get_texts("#filename") == ["blocks.jpg"]
    page.open_image(name="next.jpg")
    assert not page.is_displayed("#notice")


def test_json_file_gets_message_for_page_user(page):
    page.select_file(b'{"images": []}', "labels.json")
    assert "curl" not in page.wait_for_text("#notice-text", "not a supported image")


def test_empty_file_gets_message_with_its_name(page):
    page.select_file(b"", "download.jpg")
    assert page.wait_for_text("#notice-text").startswith("download.jpg is empty")


def test_curl_commands_run_for_any_file_name(page):
    page.open_image(name="""it's "a", b;$(echo c) \\.jpg""")
    page.set_slider("confidence", 0.4)
    page.drag_mouse([80, 40, 200, 150])
    command = page.wait_for_text("#curl-detect code", "confidence=0.4")
    page.wait_for_detections(run_command(command, page.directory)["results"][0])
    [entry] = run_command(page.wait_for_text("#curl-diagnose code"), page.directory)["boxes"]
    page.wait_for_text("#verdict p", entry["reason"])


def test_curl_command_of_sample_runs_in_empty_directory(page):
    page.click_element("#sample")
    page.wait_for_text("#filename", "sample.jpg")
    page.wait_for_detections(run_command(page.copy_command("detect"), page.directory)["results"][0])


@pytest.mark.parametrize(("is_secure", "iou"), [(True, 0.6), (False, 0.7)], ids=["https", "http"])
def test_copy_button_copies_command(page, is_secure, iou):
    page.set_slider("iou", iou)
    command = page.wait_for_text("#curl-detect code", f"iou={iou}")
    if not is_secure:
        page.run_script("delete Navigator.prototype.clipboard")
    assert page.copy_command("detect") == command


def test_key_is_prompted_for_and_copied_but_never_shown(page, toy):
    with run_server(toy, "--api-key", API_KEY) as server:
        page.browser.get(server.url)
        page.wait_for_text("#key-reason", "requires a key")
        assert page.get_texts("#model") == ["toy"]
        page.press_keys("wrong", Keys.ENTER)
        page.wait_for_text("#key-reason", "rejected")
        page.press_keys(Keys.ESCAPE)
        assert "Authorization" not in page.wait_for_text("#notice-text", "requires an API key")

        page.select_file(IMAGE)
        wait_until(lambda: page.is_displayed("#key"))
        page.press_keys(API_KEY, Keys.ENTER)
        page.wait_for_text("#filename", "blocks.jpg")
        assert "secrète" not in page.browser.page_source
        command = page.wait_for_text("#curl-detect code", "$YOLOSERVE_API_KEY")
        response = run_command(command, page.directory, YOLOSERVE_API_KEY=API_KEY)
        page.wait_for_detections(response["results"][0])
        assert run_command(page.copy_command("detect"), page.directory) == response


def test_page_follows_reloaded_model_and_its_stored_thresholds(page, toy, tmp_path):
    path = save_model(toy, tmp_path / "model.onnx")
    with run_server(path) as server:
        page.browser.get(server.url)
        page.open_image()
        save_model(toy, path, name="tuned", classes=("a", "b", "c"), thresholds=(0.3, 0.9, 0.5))
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.http.get("/model").json()["thresholds"])
        page.set_slider("iou", 0.3)
        page.wait_for_detections(server.detect(IMAGE, iou=0.3))
        assert page.get_texts("#model, #confidence-value") == ["tuned", "by class"]
        assert page.get_texts("#label option") == ["Any class", "a", "b", "c"]
        assert not any("confidence=0" in url for url in page.pop_requested_urls())
        page.set_slider("confidence", 0.4)
        page.wait_for_detections(server.detect(IMAGE, iou=0.3, confidence=0.4))


def test_model_picker_switches_model(page, toy, tmp_path):
    assert not page.is_displayed("#model-picker")
    other = save_model(toy, tmp_path / "other.onnx", classes=("a", "b", "c"))
    with run_server(toy, f"letters={other}") as server:
        page.browser.get(server.url)
        page.open_image()
        assert page.get_texts("#model-picker option") == ["toy", "letters"]
        page.find_element("#model-picker").send_keys("letters")
        page.wait_for_detections(server.detect(IMAGE, model="letters"))
        page.wait_for_text("#curl-detect code", "model=letters")
        page.drag_mouse([80, 40, 200, 150])
        page.wait_for_text("#verdict p", "these 3 classes: a, b, c")
