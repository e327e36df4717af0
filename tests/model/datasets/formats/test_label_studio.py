import pytest

from helpers.datasets import CAT, IMAGE, get_contents, get_issue_kinds

RECTANGLE = {"x": 40, "y": 30, "width": 20, "height": 40, "rectanglelabels": ["cat"]}


def make_results(value):
    return [{"result": [{"original_width": 200, "original_height": 100, "value": value}]}]


@pytest.mark.parametrize(
    "value",
    [
        RECTANGLE,
        RECTANGLE | {"x": 60, "rotation": 90},
        {"points": [[40, 30], [60, 50], [45, 70]], "polygonlabels": ["cat"]},
    ],
    ids=["rectangle", "rotated rectangle", "polygon"],
)
def test_label_studio_reads_bounding_box_of_uploaded_image(read_files, value):
    task = {"data": {"image": "/data/upload/3/0f3a9c1d-a.jpg"}, "annotations": make_results(value)}
    dataset = read_files({"export.json": [task | {"predictions": [7]}], "a.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT]}


def test_label_studio_ignores_predictions_once_tasks_are_annotated(read_files):
    predictions = {"predictions": make_results(RECTANGLE | {"x": 0})}
    tasks = [
        {"data": {"image": "a.jpg"}, "annotations": make_results(RECTANGLE)} | predictions,
        {"data": {"image": "b.jpg"}} | predictions,
    ]
    dataset = read_files({"export.json": tasks, "a.jpg": IMAGE, "b.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert get_issue_kinds(dataset) == {"b.jpg": "image in no label file, skipped"}
