"""Generates the tables of docs/performance.md, and its chart, from the results file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.chart import draw_chart
from benchmarks.results import COMMITTED_RESULTS_PATH, Table, read_tables, update_tables

PAGE_PATH = Path(__file__).parent.parent / "docs/performance.md"
CHART_PATH = PAGE_PATH.with_name("throughput.svg")

_BLOCK_PATTERN = re.compile(r"<!-- results: (\S+) -->\n.*?<!-- end -->", re.DOTALL)
_CHART_SECTION = "peers"


def select_tables(tables: Mapping[str, Table], section: str) -> list[Table]:
    """Return the tables named `section` or `section/PART`."""
    return [table for name, table in tables.items() if name.partition("/")[0] == section]


def render_page(page: str, tables: Mapping[str, Table]) -> str:
    """Return `page` with each section's tables between its markers."""
    sections = _BLOCK_PATTERN.findall(page)
    if missing := sorted({name.partition("/")[0] for name in tables} - set(sections)):
        raise ValueError(f"the page has no `<!-- results: NAME -->` for {', '.join(missing)}")

    def render_block(match: re.Match[str]) -> str:
        parts = [table.to_markdown() for table in select_tables(tables, match[1])]
        if parts and match[1] == _CHART_SECTION:
            parts.insert(0, f"![Images per second for each server]({CHART_PATH.name})")
        body = "".join(f"\n{part}\n" for part in parts)
        return f"<!-- results: {match[1]} -->\n{body}{'\n' if body else ''}<!-- end -->"

    return _BLOCK_PATTERN.sub(render_block, page)


def main(
    other_results: Annotated[
        list[Path] | None, typer.Argument(help="Results files to merge first.", exists=True)
    ] = None,
) -> None:
    """Regenerate the tables of docs/performance.md, and its chart."""
    for path in other_results or []:
        update_tables(COMMITTED_RESULTS_PATH, read_tables(path))
    tables = read_tables(COMMITTED_RESULTS_PATH)
    PAGE_PATH.write_text(render_page(PAGE_PATH.read_text(), tables))
    if chart_tables := select_tables(tables, _CHART_SECTION):
        draw_chart(chart_tables, CHART_PATH)


if __name__ == "__main__":
    typer.run(main)
