"""The results file: one table for each measurement, with the command and hardware that made it."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pynvml
from pydantic import BaseModel, TypeAdapter

from yolomodel import hardware
from yolomodel.io.files import write_atomically

COMMITTED_RESULTS_PATH = Path(__file__).with_name("results.json")

type Cell = str | int | float | None
type Row = Mapping[str, Cell]
"""Maps column headings to values."""


class Table(BaseModel, frozen=True):
    """The figures of one measurement."""

    command: str
    cpu: str
    cpu_count: int
    gpu: str | None = None
    rows: list[dict[str, Cell]]

    def to_markdown(self) -> str:
        """Return the table, followed by its command and hardware."""
        device = f"{self.gpu} and " if self.gpu else ""
        caption = f"`{self.command}` on {device}{self.cpu_count} cores of {self.cpu}."
        return f"{format_rows(self.rows)}\n\n{caption}"


_TABLES = TypeAdapter(dict[str, Table])


def get_results_path() -> Path:
    """Return the file that benchmarks write: `BENCHMARK_RESULTS`, or else the committed one."""
    return Path(os.environ.get("BENCHMARK_RESULTS") or COMMITTED_RESULTS_PATH)


def read_tables(path: Path) -> dict[str, Table]:
    return _TABLES.validate_json(path.read_bytes())


def update_tables(path: Path, tables: Mapping[str, Table]) -> None:
    """Add `tables` to the file at `path`, replacing those with the same names."""
    stored_tables = read_tables(path) if path.exists() else {}
    data = _TABLES.dump_json({**stored_tables, **tables}, indent=1, exclude_defaults=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data + b"\n")


def record_table(name: str, rows: Sequence[Row], path: Path | None = None) -> None:
    """Print `rows` and store them. `name` is `SECTION`, or `SECTION/PART` for one of several."""
    table = Table(
        command=_get_command(),
        cpu=_get_cpu_name(),
        cpu_count=hardware.get_cpu_count(),
        gpu=_get_gpu_name(),
        rows=[{heading: _round_cell(cell) for heading, cell in row.items()} for row in rows],
    )
    print(f"\n{format_rows(table.rows)}\n", flush=True)
    update_tables(path or get_results_path(), {name: table})


def format_rows(rows: Sequence[Row]) -> str:
    """Return a Markdown table with padded columns. Columns of numbers are right-aligned."""
    columns = []
    for heading in dict.fromkeys(heading for row in rows for heading in row):
        cells = [row.get(heading) for row in rows]
        texts = [_format_cell(cell) for cell in (heading, *cells)]
        width = max(3, *map(len, texts))
        is_text = any(isinstance(cell, str) for cell in cells)
        column = [text.ljust(width) if is_text else text.rjust(width) for text in texts]
        column.insert(1, "-" * width if is_text else "-" * (width - 1) + ":")
        columns.append(column)
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def _format_cell(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case str():
            return " ".join(cell.replace("|", r"\|").split())
        case int():
            return f"{cell:,}"
    decimal_count = 0 if abs(cell) >= 100 else 1 if abs(cell) >= 10 else 2
    return f"{cell:,.{decimal_count}f}"


def _round_cell(cell: Cell) -> Cell:
    return round(float(cell), 4) if isinstance(cell, float) else cell


def _get_command() -> str:
    """Return this process's command, with each absolute path reduced to its last component."""
    arguments = [Path(item).name if Path(item).is_absolute() else item for item in sys.orig_argv]
    return shlex.join(["python", *arguments[1:]])


def _get_cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def _get_gpu_name() -> str | None:
    if not hardware.get_gpu_count():
        return None
    return str(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)))
