"""Rendering and writing of the report."""

from pathlib import Path

import jinja2

from yolomodel.errors import OptionError
from yolomodel.evaluation import summary
from yolomodel.evaluation.analysis import Analysis
from yolomodel.evaluation.error_kinds import ErrorKind
from yolomodel.evaluation.report.charts import build_confusion_matrix, build_f1_chart
from yolomodel.evaluation.report.gallery import build_gallery
from yolomodel.io.files import write_atomically

REPORT_FILENAME = "index.html"

_GENERATOR = "yoloserve eval"
_HEAD_BYTES = 512


def check_report_directory(output_directory: Path) -> None:
    """Raise if a report would replace any file other than an earlier report."""
    if output_directory.is_file():
        raise OptionError(f"invalid report directory {output_directory}: it is a file")
    if (path := output_directory / REPORT_FILENAME).exists():
        with path.open("rb") as file:
            if f'content="{_GENERATOR}"'.encode() not in file.read(_HEAD_BYTES):
                raise OptionError(f"{path} exists and is not a report: choose another directory")


def write_report(analysis: Analysis, output_directory: Path) -> Path:
    """Write the report, and return its path."""
    check_report_directory(output_directory)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("yolomodel.evaluation.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": summary.format_percent, "gain": summary.describe_gain}
    html = environment.get_template("page.html").render(
        generator=_GENERATOR,
        analysis=analysis,
        settings=summary.describe_settings(analysis),
        warnings=list(summary.list_warnings(analysis)),
        tables=summary.build_tables(analysis),
        error_kinds=list(ErrorKind),
        chart=build_f1_chart(analysis),
        matrix=build_confusion_matrix(analysis),
        gallery=build_gallery(analysis),
    )
    path = output_directory / REPORT_FILENAME
    with write_atomically(path) as temporary_path:
        # A file name that is not UTF-8 contains surrogates.
        temporary_path.write_text(html, "utf-8", errors="replace")
    return path
