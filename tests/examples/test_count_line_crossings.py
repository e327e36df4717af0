import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers.videos import write_video

ROOT = Path(__file__).parents[2]


def test_count_line_crossings_counts_each_direction(tmp_path):
    pytest.importorskip("trackers")
    person = Image.open(ROOT / "service/yoloserve/static/sample.jpg").resize((200, 200))
    frames = []
    for x in [*range(0, 200, 25), *range(200, 0, -25), *range(0, 225, 25)]:
        frame = Image.new("RGB", (400, 200), "gray")
        frame.paste(person, (x, 0))
        frames.append(np.array(frame))
    video = write_video(tmp_path / "walk.mkv", frames, "ffv1")
    command = [sys.executable, ROOT / "examples/count_line_crossings.py", "starter", video]
    output = subprocess.check_output([*command, "--line", "190", "200", "190", "0"])
    counts = json.loads(output)
    assert (counts["in"]["person"], counts["out"]["person"]) == (1, 2)
