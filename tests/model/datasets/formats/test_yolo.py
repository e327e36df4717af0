import numpy as np
import pytest

from helpers.datasets import CAT, IMAGE, YOLO_LINE, get_contents, get_issue_kinds, make_yolo_files

BASE_FILES = {"a.names": "cat"} | make_yolo_files("a.jpg")


@pytest.mark.parametrize(
    ("manifest", "line"),
    [
        ("", "0.0\t.5 .5 2e-1 0.4  # a cat\r\n\r\n"),
        ("", "0 0,5 0,5 0,2 0,4"),
        ("", "0,0.5,0.5,0.2,0.4"),
        ("", "0, 0.5, 0.5, 0.2, 0.4"),
        ("", "0;0,5;0,5;0,2;0,4"),
        ("", "0 0.4 0.3 0.6 0.3 0.6 0.5 0.5 0.7"),
        ("kpt_shape: [1, 2]", "0 0.5 0.5 0.2 0.4 0.45 0.55"),
    ],
)
def test_yolo_reads_unambiguous_line_without_issue(read_files, manifest, line):
    dataset = read_files({"data.yaml": f"names: [cat]\n{manifest}", "a.jpg": IMAGE, "a.txt": line})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert dataset.issues == []


@pytest.mark.parametrize(
    ("line", "reading"),
    [
        ("0 .5 .5 .2 .4 .87", "a box and a score or track id"),
        ("0 .5 .5 .2 .4 .87 12", "a box, a score and a track id"),
        ("0 .5 .5 .2 .4 .45 .55 2 0 0 0", "a box and keypoints"),
        ("0 .4 .3 .6 .5 .5 .7", "a triangle"),
        ("0 .4 .3 .6 .3 .6 .5 .5 .7 .87", "a polygon and a score"),
    ],
)
def test_yolo_reports_its_reading_of_extra_columns(read_files, line, reading):
    dataset = read_files(BASE_FILES | {"a.txt": line})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert [issue.detail.partition("read as ")[2] for issue in dataset.issues] == [reading]


def test_yolo_reads_undeclared_keypoints_by_majority_of_lines(read_files):
    inside = "0 .5 .5 .2 .4 .45 .55 .600001 .4 0 0"
    outside = "0 .5 .5 .2 .4 .45 .55 .65 .4 .5 .5"
    dataset = read_files(BASE_FILES | {"a.txt": "\n".join([outside, inside, inside])})
    assert get_contents(dataset) == {"a.jpg": [CAT] * 3}
    [issue] = dataset.issues
    assert "read as a box and keypoints" in issue.detail


def test_yolo_does_not_read_polygons_as_keypoints(read_files):
    rng = np.random.default_rng(0)
    angles = np.sort(rng.uniform(0, 2 * np.pi, (200, 6)))
    offsets = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    polygons = rng.uniform(0.2, 0.8, (200, 1, 2)) + rng.uniform(0.1, 0.2, (200, 1, 2)) * offsets
    lines = ["0 " + " ".join(map(str, polygon.ravel())) for polygon in polygons]
    [sample] = read_files(BASE_FILES | {"a.txt": "\n".join(lines)}).samples
    expected = np.hstack([polygons.min(axis=1), polygons.max(axis=1)]) * (sample.size * 2)
    np.testing.assert_allclose(sample.boxes, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("line", "issue_count"),
    [("0 .5 .5 .6 .6 .45 .45 .55 .45 .5 .6", 1), ("0 .5 .5 .55 .52 .53 .57 .48 .55", 0)],
    ids=["close-up with keypoints", "oriented box"],
)
def test_yolo_reports_polygon_that_could_be_keypoints(read_files, line, issue_count):
    issues = read_files(BASE_FILES | {"a.txt": line}).issues
    assert ["read as a polygon" in issue.detail for issue in issues] == [True] * issue_count


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("1 0.5 0.5 0.2 0.4", "unknown class"),
        ("-1 0.5 0.5 0.2 0.4", "unknown class"),
        ("nan 0.5 0.5 0.2 0.4", "unknown class"),
        ("0 100 50 40 40", "outside"),
        ("cat 0.5 0.5 0.2 0.4", "unreadable"),
        ("0 0.5 0.5 0.2", "unreadable"),
        ("0 0,5 0,5 0,2", "unreadable"),
    ],
)
def test_yolo_reports_invalid_line_with_its_number(read_files, line, kind):
    (issue,) = read_files(BASE_FILES | {"b.jpg": IMAGE, "b.txt": YOLO_LINE + line}).issues
    assert issue.path.name == "b.txt"
    assert kind in issue.kind
    assert issue.detail.startswith("line 2")


def test_yolo_reports_label_file_of_missing_image(read_files):
    dataset = read_files(BASE_FILES | {"gone.txt": YOLO_LINE, "README.txt": "hello"})
    assert get_issue_kinds(dataset) == {"gone.txt": "missing image"}


def test_yolo_prefers_labels_directory_to_label_file_beside_image(read_files):
    files = make_yolo_files("images/a.jpg") | {"a.names": "cat", "images/a.txt": "0 .1 .1 .1 .1"}
    dataset = read_files(files)
    assert get_contents(dataset) == {"images/a.jpg": [CAT]}
    assert "different labels" in get_issue_kinds(dataset)["a.txt"]


def test_yolo_skips_box_in_pixels_that_overlaps_image(read_files):
    dataset = read_files(BASE_FILES | {"a.txt": YOLO_LINE + "0 10 10 40 40"})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert "not pixels" in dataset.issues[0].detail
