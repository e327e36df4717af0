"""The performance page is generated from the results file."""

import pytest
from benchmarks.chart import draw_chart
from benchmarks.report import PAGE_PATH, render_page
from benchmarks.results import COMMITTED_RESULTS_PATH, read_tables, record_table

PAGE = "Method.\n\n<!-- results: speed -->\nstale\n<!-- end -->\n\nMore text.\n"


def test_performance_page_matches_results_file():
    page = PAGE_PATH.read_text()
    expected = render_page(page, read_tables(COMMITTED_RESULTS_PATH))
    assert page == expected, "run `python -m benchmarks.report`"


def test_render_page_omits_table_without_results():
    assert render_page(PAGE, {}) == PAGE.replace("stale\n", "")


def test_render_page_shows_latest_rows_of_each_part(tmp_path):
    path = tmp_path / "results.json"
    record_table("speed/first", [{"Name": "old", "Rate": 1.0}], path)
    record_table("speed/second", [{"Count": 12000}], path)
    record_table("speed/first", [{"Name": "a|b", "Rate": 1234.56}, {"Name": "c"}], path)
    tables = read_tables(path)
    page = render_page(PAGE, tables)
    assert "| Name |  Rate |\n| ---- | ----: |\n| a\\|b | 1,235 |\n| c    |       |\n" in page
    assert "| 12,000 |" in page
    assert "| old" not in page
    assert f"cores of {tables['speed/first'].cpu}." in page
    assert render_page(page, tables) == page


def test_render_page_rejects_table_without_marker(tmp_path):
    record_table("memory", [{"MB": 1}], tmp_path / "results.json")
    with pytest.raises(ValueError, match="memory"):
        render_page(PAGE, read_tables(tmp_path / "results.json"))


def test_draw_chart_labels_each_server(tmp_path):
    rows = [{"Tiny": "yoloserve", "Images/s": 1234.0}, {"Tiny": "Mosec", "Images/s": 56.7}]
    record_table("peers/tiny", rows, tmp_path / "results.json")
    draw_chart(list(read_tables(tmp_path / "results.json").values()), tmp_path / "chart.svg")
    svg = (tmp_path / "chart.svg").read_text()
    assert all(f">{text}<" in svg for text in ("Tiny, images/s", "Mosec", "1,234", "56.7"))
