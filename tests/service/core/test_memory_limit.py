import psutil
import pytest

from yoloserve.core import memory_limit

V1 = "memory/{}/memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/", {"memory.max": "max\n"}, None),
        ("0::/pod/app", {"pod/memory.max": "700", "pod/app/memory.max": "max"}, 700),
        ("5:cpu:/\n4:memory:/a:b", {V1.format("a:b"): "800", V1.format("."): str(2**63)}, 800),
        ("4:memory:/docker/unmounted", {V1.format("."): "900"}, 900),
        (None, {}, None),
    ],
)
def test_get_memory_limit_reads_lowest_cgroup_limit(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit.get_memory_limit(tmp_path) == (expected or psutil.virtual_memory().total)


def test_compute_default_budget_excludes_process_memory(monkeypatch):
    limit = psutil.Process().memory_info().rss + (4 << 30)
    monkeypatch.setattr(memory_limit, "get_memory_limit", lambda: limit)
    assert 2 << 30 < memory_limit.compute_default_budget(2) < 3 << 30
    assert memory_limit.compute_default_budget(12) < 2 << 30
