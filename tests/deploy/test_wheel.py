"""The wheel contains every file that serving requires."""

import subprocess
import sys
import zipfile
from pathlib import Path

from helpers.servers import run_server

ROOT = Path(__file__).parents[2]


def test_wheel_serves_starter_and_page_without_train_extra(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {path.name for path in site.glob("[!.]*") if not path.suffix} == {
        "yolomodel",
        "yoloserve",
    }

    assert len(list(site.glob("yolomodel/calibration/photos/*.jpg"))) == 5
    assert list(site.glob("yolomodel/evaluation/report/templates/*"))

    # With these entries in `sys.modules`, any import of the `train` or `video` extra fails.
    program = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, safetensors=None, av=None); "
        f"import yolomodel, yoloserve.cli; assert yolomodel.__file__.startswith({str(site)!r}); "
        "yoloserve.cli.main()"
    )
    command = [sys.executable, "-c", program]
    with run_server("starter", command=command, env={"PYTHONPATH": str(site)}) as server:
        assert "/js/main.js" in server.http.get("/").text
        image = server.http.get("/static/sample.jpg").content
        detections = server.detect(image)["detections"]
    assert detections[0]["label"] == "person"
