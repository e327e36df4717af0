from dataclasses import replace

import pytest

from helpers.fake_engine import FakeEngineClient
from yoloserve.server.launcher import select_worker_count


@pytest.mark.parametrize(
    ("is_frontend_bound", "expected"), [(False, [1, 1, 1, 4, 16]), (True, [1, 2, 4, 16, 64])]
)
def test_select_worker_count_grows_with_cpu_count(is_frontend_bound, expected):
    config = replace(FakeEngineClient().config, is_frontend_bound=is_frontend_bound)
    actual = [select_worker_count(config, cpu_count, 64 << 30) for cpu_count in (1, 2, 4, 16, 64)]
    assert actual == expected


@pytest.mark.parametrize(("memory_limit", "expected"), [(200 << 20, 1), (2 << 30, 8)])
def test_select_worker_count_fits_memory_limit(memory_limit, expected):
    config = replace(FakeEngineClient().config, is_frontend_bound=True)
    assert select_worker_count(config, 192, memory_limit) == expected
