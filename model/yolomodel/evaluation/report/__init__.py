"""The report of `yoloserve eval --report`: one HTML file, which loads nothing else."""

from yolomodel.evaluation.report.page import check_report_directory, write_report

__all__ = ["check_report_directory", "write_report"]
