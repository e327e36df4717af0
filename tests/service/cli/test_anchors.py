import subprocess

from PIL import Image

from helpers.servers import COMMAND


def run_command(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_anchors_prints_table_and_plots(tiny, data, tmp_path):
    result = run_command("anchors", data / "bccd", "--model", tiny, "--plot", tmp_path / "a.png")
    assert "best possible recall" in result.stdout
    assert "2 x empty box" in result.stderr
    assert Image.open(tmp_path / "a.png").width == 1000
