import pytest

from helpers.datasets import write_files
from yolomodel.datasets import read_dataset


@pytest.fixture
def read_files(tmp_path):
    """A function that writes files, and reads their directory or one `path` in it as a dataset."""

    def write_and_read(files, path="."):
        write_files(tmp_path, files)
        return read_dataset(tmp_path / path)

    return write_and_read
