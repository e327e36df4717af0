import shutil

import pytest

from compatibility.public_names import RELEASE_DIRECTORY, TRAIN_ARGUMENTS, run_cli
from compatibility.synthetic_dataset import write_dataset


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("compatibility") / "data")


@pytest.fixture(scope="session")
def resumed_run(dataset_directory):
    """The directory of the release's interrupted run, after the current version finished it."""
    (run_directory := dataset_directory.with_name("run")).mkdir()
    shutil.copy(RELEASE_DIRECTORY / "network.cfg", run_directory.parent)
    for checkpoint in RELEASE_DIRECTORY.glob("*.safetensors"):
        shutil.copy(checkpoint, run_directory)
    run_cli(*TRAIN_ARGUMENTS, "--resume", cwd=run_directory.parent)
    return run_directory
