import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
X86_LINUX = {"sys_platform": "linux", "platform_machine": "x86_64"}


def select_requirements(lines, environment):
    requirements = map(Requirement, lines)
    return {
        canonicalize_name(item.name): item
        for item in requirements
        if not item.marker or item.marker.evaluate(environment)
    }


def test_lower_bounds_are_the_tested_releases():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    declared = [*PROJECT["dependencies"], *EXTRAS["train"], *EXTRAS["video"], *EXTRAS["cuda"]]
    requirements = select_requirements(declared, X86_LINUX)
    del requirements["yoloserve"]
    for name, requirement in requirements.items():
        [lower_bound] = (item.version for item in requirement.specifier if item.operator == ">=")
        assert Version(lower_bound).release[:2] == Version(pins[name]).release[:2], name
        assert pins[name] in requirement.specifier, name
    assert "1000" not in requirements["uvicorn"].specifier


def test_cuda_extra_never_installs_a_second_onnxruntime():
    for machine in ("x86_64", "aarch64"):
        environment = {"sys_platform": "linux", "platform_machine": machine}
        names = select_requirements([*PROJECT["dependencies"], *EXTRAS["cuda"]], environment)
        assert len(names.keys() & {"onnxruntime", "onnxruntime-gpu"}) == 1


def test_train_extra_includes_cuda_libraries_for_serving():
    assert select_requirements(EXTRAS["train"], X86_LINUX)["yoloserve"].extras == {"cuda"}
