import json

import pytest

from helpers.datasets import CAT, IMAGE, get_contents, get_issue_kinds


def make_shape(shape_type, *points, group_id=None):
    return {"label": "cat", "points": points, "shape_type": shape_type, "group_id": group_id}


def make_labelme(*shapes, image_path="a.jpg"):
    size = {"imageWidth": 200, "imageHeight": 100}
    return {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": image_path} | size


RECTANGLE = make_shape("rectangle", (120, 30), (80, 70))


@pytest.mark.parametrize(
    "shapes",
    [
        [RECTANGLE],
        [make_shape("rectangle", (80, 30), (120, 30), (120, 70), (80, 70))],
        [make_shape("circle", (100, 50), (112, 66))],
        [make_shape(None, (80, 30), (120, 50), (90, 70))],
        [
            make_shape("polygon", (80, 30), (90, 30), (90, 40), group_id=1),
            make_shape("polygon", (110, 60), (120, 60), (120, 70), group_id=1),
        ],
    ],
    ids=["reversed corners", "four corners", "circle", "untyped polygon", "grouped polygons"],
)
def test_labelme_reads_bounding_box_of_shape(read_files, shapes):
    dataset = read_files({"a.json": make_labelme(*shapes), "a.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert (dataset.format, dataset.issues) == ("LabelMe", [])


def test_labelme_finds_image_by_image_path(read_files):
    document = make_labelme(RECTANGLE, image_path=r"..\photos\b.jpg")
    dataset = read_files({"json/renamed.json": document, "photos/b.jpg": IMAGE})
    assert get_contents(dataset) == {"photos/b.jpg": [CAT]}


def test_labelme_reports_shape_without_area(read_files):
    document = make_labelme(RECTANGLE, make_shape("line", (1, 1), (9, 9)))
    dataset = read_files({"a.json": document, "a.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert get_issue_kinds(dataset) == {"a.json": "shape without an area, skipped"}


@pytest.mark.parametrize("length", [0, 20, 90])
def test_labelme_skips_image_with_truncated_file(read_files, length):
    text = json.dumps(make_labelme(RECTANGLE))
    dataset = read_files({"a.json": text, "a.jpg": IMAGE, "b.json": text[:length], "b.jpg": IMAGE})
    assert list(get_contents(dataset)) == ["a.jpg"]
    assert get_issue_kinds(dataset) == {"b.json": "unreadable labels, image skipped"}
