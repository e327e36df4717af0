import json
import signal
import subprocess
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image, ImageOps
from typer.testing import CliRunner

from helpers.images import make_image, make_pixels
from helpers.servers import COMMAND, run_server
from helpers.videos import FRAME_RATE, make_frames, run_camera, write_video
from yolomodel.datasets import read_dataset
from yolomodel.errors import DataError, OptionError, YoloError
from yolomodel.io.video import VideoReader
from yolomodel.metadata import read_model
from yoloserve.cli.app import app

LOCAL_OPTIONS = ["--device", "cpu", "--precision", "fp32"]
FRAMES = make_frames(30)


def run_detect(model, *arguments):
    """Run the command in this process. `error` is what `main` would print."""
    options = [] if str(model).startswith("http") else LOCAL_OPTIONS
    result = CliRunner().invoke(app, ["detect", *map(str, [model, *arguments, *options])])
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    return SimpleNamespace(lines=lines, error=result.exception)


def get_command(model, *arguments):
    return [*COMMAND, "detect", *map(str, [model, *arguments, *LOCAL_OPTIONS])]


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "clip.mkv", FRAMES, "ffv1")


@pytest.fixture
def photo(tmp_path):
    """A rotated photo, which is 217x333 when upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(make_pixels(333, 217)).save(path := tmp_path / "été à Paris.jpg", exif=exif)
    return path


@pytest.fixture(params=["local", "remote"])
def model(request, toy):
    return toy if request.param == "local" else request.getfixturevalue("server").url


def test_detect_walks_directories_draws_and_reports_invalid_files(toy, server, tmp_path):
    contents = {"a/x.JPG": make_image(), "b/x.JPG": make_image(90), "b/y.png": b"no"}
    command = get_command(toy, write_files(tmp_path / "in", contents), "-o", tmp_path / "out")
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    first, second, invalid = map(json.loads, result.stdout.splitlines())
    assert first["detections"] == server.detect(make_image())["detections"]
    assert (second["width"], invalid["error"]["code"]) == (90, "unsupported_image")
    assert Image.open(tmp_path / "out/b/x.JPG.detected.jpg").size == (90, 120)
    assert (result.returncode, result.stderr) == (1, "error: 1 of 3 images could not be read\n")


def test_detect_applies_same_options_as_server(model, server, tmp_path):
    query = {"tile": 100, "overlap": 0.3, "region": "10,5,300,200", "confidence": "0.5,person:0.3"}
    write_files(tmp_path, {"a.jpg": make_image(320, 240), "b.jpg": b"no"})
    result = run_detect(model, tmp_path, *(f"--{name}={value}" for name, value in query.items()))
    expected = server.detect(make_image(320, 240), **query)["detections"]
    assert expected
    assert result.lines[0]["detections"] == expected
    assert result.lines[1]["error"]["code"] == "unsupported_image"


def test_detect_size_changes_result(toy, tmp_path):
    write_files(tmp_path, {"a.jpg": make_image()})
    default, same, larger = (
        run_detect(toy, tmp_path, *options).lines for options in ([], ["--size=96"], ["--size=160"])
    )
    assert default == same != larger


def test_detect_gives_video_frames_same_boxes_as_images(model, video, tmp_path):
    for index, pixels in enumerate(FRAMES):
        Image.fromarray(pixels).save(tmp_path / f"{index:02}.png")
    images = run_detect(model, tmp_path)
    frames = run_detect(model, video)
    assert (images.error, frames.error) == (None, None)
    assert frames.lines == [
        line | {"filename": str(video), "frame": index, "time": index / FRAME_RATE}
        for index, line in enumerate(images.lines)
    ]
    assert len(frames.lines) == len(FRAMES)


@pytest.mark.parametrize("options", [[], ["--tile=200"], ["--region=50,20,300,200"]])
def test_detect_gives_large_frames_same_boxes_through_server(toy, server, tmp_path, options):
    video = write_video(tmp_path / "clip.mkv", make_frames(2, 500, 282), "ffv1")
    local, remote = (run_detect(model, video, *options).lines for model in (toy, server.url))
    local_boxes, remote_boxes = (
        [detection.pop("box") for line in lines for detection in line["detections"]]
        for lines in (local, remote)
    )
    assert local_boxes
    assert remote == local
    np.testing.assert_allclose(remote_boxes, local_boxes, atol=0.04)


def test_detect_writes_annotated_video_and_skips_it_as_input(toy, video, tmp_path):
    for _ in range(2):
        result = run_detect(toy, tmp_path, "--fps", 5, "-o", tmp_path)
        assert [line["frame"] for line in result.lines] == list(range(0, 30, 5))
    annotated = list(VideoReader(tmp_path / "clip.mkv.detected.mp4"))
    assert [frame.time for frame in annotated] == pytest.approx(np.arange(6) / 5)
    assert np.abs(annotated[0].pixels.astype(int) - FRAMES[0]).mean() > 15


def test_detect_reports_frames_of_truncated_video_then_fails(toy, video, tmp_path):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    result = run_detect(toy, video, "-o", tmp_path / "out")
    *frames, failure = result.lines
    assert 5 < len(frames) == len(list(VideoReader(tmp_path / "out/clip.mkv.detected.mp4")))
    assert "truncated" in failure["error"]["message"]
    assert isinstance(result.error, DataError)


def test_detect_reads_video_from_pipe(toy, video):
    output = subprocess.check_output(get_command(toy, "-"), input=video.read_bytes())
    expected = [line | {"filename": "-"} for line in run_detect(toy, video).lines]
    assert [json.loads(line) for line in output.splitlines()] == expected


def test_detect_explains_mp4_that_pipe_cannot_seek(toy, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(30, 240, 320, 3), dtype=np.uint8)
    data = write_video(tmp_path / "clip.mp4", noise).read_bytes()
    result = subprocess.run(get_command(toy, "-"), input=data, capture_output=True, check=False)
    assert result.returncode == 1
    assert b"pass it as a file" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_detect_follows_live_stream_until_interrupted(toy, tmp_path, signal_number):
    with run_camera(FRAMES, connection_count=1000) as url:
        command = get_command(toy, url, "-o", tmp_path)
        # A background job ignores SIGINT, and so would its child. A handler is not inherited.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            lines = []
            while not lines or lines[-1]["frame"] < len(FRAMES):
                lines.append(json.loads(process.stdout.readline()))
            process.send_signal(signal_number)
            _, stderr = process.communicate()
    [path] = tmp_path.iterdir()
    assert len(list(VideoReader(path))) >= len(lines)
    assert process.returncode == 130
    assert b"Traceback" not in stderr
    assert "secret" not in f"{lines} {stderr} {path.name}"


@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco", "label-studio"])
def test_detect_labels_survive_round_trip(toy, photo, video, tmp_path, label_format):
    arguments = [photo, video, "--fps", 1, "--labels", label_format, "-o", tmp_path / "out"]
    result = run_detect(toy, *arguments, "--max-detections", 5, "--agnostic")
    dataset = read_dataset(tmp_path / "out")
    samples = {sample.path.name: sample for sample in dataset.samples}
    names = [photo.name, "clip-000000.jpg", "clip-000025.jpg"]
    assert samples.keys() == set(names)
    assert samples[photo.name].size == (217, 333)
    for name, line in zip(names, result.lines, strict=True):
        expected = line["detections"]
        labels = [dataset.classes[class_id] for class_id in samples[name].class_ids]
        assert labels == [item["label"] for item in expected]
        np.testing.assert_allclose(
            samples[name].boxes, [item["box"] for item in expected], atol=0.5
        )
    assert isinstance(run_detect(toy, *arguments).error, DataError)


def test_detect_writes_label_studio_tasks_in_percent_of_upright_image(toy, photo, tmp_path):
    [line] = run_detect(toy, photo, "--labels", "label-studio", "-o", tmp_path / "out").lines
    [task] = json.loads((tmp_path / "out/tasks.json").read_bytes())
    [image_path] = parse_qs(urlsplit(task["data"]["image"]).query)["d"]
    assert ImageOps.exif_transpose(Image.open(tmp_path / "out" / image_path)).size == (217, 333)
    values = [region["value"] for region in task["predictions"][0]["result"]]
    assert values
    for value, expected in zip(values, line["detections"], strict=True):
        x, y, width, height = (value[key] for key in ("x", "y", "width", "height"))
        box = np.multiply([x, y, x + width, y + height], [2.17, 3.33, 2.17, 3.33])
        assert box == pytest.approx(expected["box"], abs=0.5)
        assert value["rectanglelabels"] == [expected["label"]]


def test_detect_selects_server_model_and_writes_its_category_ids(toy, photo, tmp_path):
    graph, metadata = read_model(toy)
    update = {"classes": ("x", "y", "z"), "category_ids": (7, 3, 40)}
    metadata.model_copy(update=update).write_to_graph(graph)
    onnx.save(graph, second := tmp_path / "second.onnx")
    with run_server(toy, f"second={second}") as server:
        arguments = [photo, "--labels", "coco", "-o", tmp_path / "out"]
        [line] = run_detect(server.url, *arguments, "--model", "second").lines
        assert "third" in str(run_detect(server.url, photo, "--model", "third").error)
        assert "no query" in str(run_detect(f"{server.url}/detect?model=second", photo).error)
    assert {item["label"] for item in line["detections"]} <= {"x", "y", "z"}
    dataset = read_dataset(tmp_path / "out")
    expected = {"x": 7, "y": 3, "z": 40}
    assert dict(zip(dataset.classes, dataset.category_ids, strict=True)) == expected
    assert "must be a URL" in str(run_detect(toy, photo, "--model", "second").error)


def test_detect_labels_require_output_directory(toy, video):
    assert isinstance(run_detect(toy, video, "--labels", "yolo").error, OptionError)


def test_detect_sends_api_key_and_reports_server_failures(toy, video):
    with run_server(toy, "--api-key", "key") as server:
        assert len(run_detect(server.url, video, "--api-key", "key").lines) == len(FRAMES)
        assert "do not apply" in str(run_detect(server.url, video, "--size", 64).error)
        error = run_detect(server.url, video).error
    assert isinstance(error, YoloError)
    assert "401" in str(error)
