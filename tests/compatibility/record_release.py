"""Records the files in `release-0.1` with the importable yoloserve, which must be that release.

git worktree add ../release 499f0e3
PYTHONPATH=../release/model:../release/service:tests python -m compatibility.record_release
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from compatibility import public_names
from compatibility.public_names import MODEL_PATH, RELEASE_DIRECTORY, TRAIN_ARGUMENTS, run_cli
from compatibility.synthetic_dataset import write_dataset
from helpers.servers import COMMAND, run_server


def record_run(directory):
    """Store the checkpoints of an interrupted run, and the model of the same run resumed."""
    shutil.copy(RELEASE_DIRECTORY / "network.cfg", directory)
    command = [*COMMAND, *TRAIN_ARGUMENTS]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        assert any("epoch 54/60" in line for line in process.stderr)
        process.kill()
    for filename in ("best.safetensors", "last.safetensors"):
        shutil.copy(directory / "run" / filename, RELEASE_DIRECTORY)
    run_cli(*TRAIN_ARGUMENTS, "--resume", cwd=directory)
    for filename in ("model.onnx", "metrics.csv"):
        shutil.copy(directory / "run" / filename, RELEASE_DIRECTORY)


def record_detections(dataset_directory):
    paths = sorted(dataset_directory.glob("images/val/*.png"))
    with run_server(MODEL_PATH, "--precision", "fp32") as server:
        results = {path.name: server.detect(path.read_bytes())["detections"] for path in paths}
    write_json(results, "detections.json")


def write_json(value, filename):
    text = json.dumps(value, indent=1, default=sorted)
    (RELEASE_DIRECTORY / filename).write_text(f"{text}\n")


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        dataset_directory = write_dataset(directory / "data")
        (output_directory := directory / "output").mkdir()
        record_run(directory)
        record_detections(dataset_directory)
        names = {
            "run": public_names.collect_run_names(directory / "run"),
            "cli": public_names.collect_cli_names(dataset_directory, output_directory),
            "server": public_names.collect_server_names(dataset_directory),
        }
        write_json(names, "names.json")


if __name__ == "__main__":
    main()
