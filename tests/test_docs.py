"""The manual's examples run as written, its links resolve, and it omits no setting."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import servers
from yoloserve.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("model/**/*.md")]
DOCUMENTED_ADDRESS = "127.0.0.1:8000"
STRICT_SHELL_PREAMBLE = (
    'set -eo pipefail; curl() { command curl --silent --show-error --fail-with-body "$@"; }\n'
)


def find_examples(language, substring):
    """Return the code blocks in `language` that contain `substring`, as test parameters."""
    return [
        pytest.param(block, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
        )
        if substring in block
    ]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.+)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def run_example(server, interpreter, code):
    """Run `code` against `server`, and return its standard output."""
    command = [interpreter, "-c", code.replace(DOCUMENTED_ADDRESS, f"127.0.0.1:{server.port}")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def starter_server():
    with servers.run_server("starter") as server:
        yield server


@pytest.mark.parametrize("block", find_examples("sh", "curl "))
def test_curl_example_succeeds(starter_server, block):
    assert run_example(starter_server, "bash", STRICT_SHELL_PREAMBLE + block)


@pytest.mark.parametrize("block", find_examples("python", "sample.jpg"))
def test_python_example_detects_person(starter_server, block):
    assert "person" in run_example(starter_server, sys.executable, block)


def test_configuration_page_lists_every_setting():
    text = (ROOT / "docs/configuration.md").read_text("utf-8")
    options = [f"`--{name.replace('_', '-')}`" for name in Settings.model_fields if name != "model"]
    assert [option for option in options if option not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve_to_files_and_headings(page):
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', page.read_text("utf-8"))
    assert [link for link in links if not is_valid_link(page, link)] == []
