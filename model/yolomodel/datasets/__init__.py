"""Reading, validating and writing object detection datasets."""

from yolomodel.datasets.dataset import Dataset
from yolomodel.datasets.issues import Issue, format_issues
from yolomodel.datasets.reader import read_dataset
from yolomodel.datasets.sample import Sample

__all__ = ["Dataset", "Issue", "Sample", "format_issues", "read_dataset"]
