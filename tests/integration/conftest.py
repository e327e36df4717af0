import shutil

import pytest

from helpers.constants import TOY_CLASSES
from helpers.servers import run_server


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which can resolve no host but 127.0.0.1."""
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (chromium_path and driver_path):
        pytest.skip("requires chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium_path
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--window-size=1280,1100")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_AVOID_STATS", "true")
        patch.setenv("SE_OFFLINE", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as browser:
            yield browser


@pytest.fixture(scope="module")
def server(browser, toy):
    with run_server(toy) as server:
        yield server


@pytest.fixture
def page(browser, server, tmp_path):
    """The web page, freshly loaded. It must not raise an exception or violate its CSP."""
    from helpers.page import Page

    page = Page(browser, tmp_path)
    page.pop_requested_urls()
    browser.get(server.url)
    page.wait_for_text("#label option", TOY_CLASSES[2])
    yield page
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def phone_page(page):
    send_command = page.browser.execute_cdp_cmd
    screen = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    send_command("Emulation.setDeviceMetricsOverride", screen)
    send_command("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})
    yield page
    send_command("Emulation.setTouchEmulationEnabled", {"enabled": False})
    send_command("Emulation.clearDeviceMetricsOverride", {})
