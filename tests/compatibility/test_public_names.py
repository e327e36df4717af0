"""Every name that release 0.1 exposed still exists. New names are allowed."""

import json

import pytest

from compatibility import public_names

SNAPSHOT = json.loads((public_names.RELEASE_DIRECTORY / "names.json").read_text())


@pytest.fixture(scope="module")
def run_names(resumed_run):
    return public_names.collect_run_names(resumed_run)


@pytest.fixture(scope="module")
def cli_names(dataset_directory, tmp_path_factory):
    return public_names.collect_cli_names(dataset_directory, tmp_path_factory.mktemp("output"))


@pytest.fixture(scope="module")
def server_names(dataset_directory):
    return public_names.collect_server_names(dataset_directory)


@pytest.mark.parametrize("interface", SNAPSHOT["run"])
def test_run_directory_keeps_released_names(interface, run_names):
    assert set(SNAPSHOT["run"][interface]) - run_names[interface] == set()


@pytest.mark.parametrize("interface", SNAPSHOT["cli"])
def test_cli_keeps_released_names(interface, cli_names):
    assert set(SNAPSHOT["cli"][interface]) - cli_names[interface] == set()


@pytest.mark.parametrize("interface", SNAPSHOT["server"])
def test_server_keeps_released_names(interface, server_names):
    assert set(SNAPSHOT["server"][interface]) - server_names[interface] == set()
