import pytest

from helpers.datasets import IMAGE, get_contents, get_issue_kinds, make_voc_xml, make_yolo_files
from yolomodel.errors import DataError

BASE_FILES = {"obj.names": "cat"} | make_yolo_files("a.jpg")


def test_detection_ignores_unrelated_json(read_files):
    dataset = read_files(BASE_FILES | {"meta.json": {"annotations": 1}})
    assert (dataset.format, dataset.issues) == ("YOLO", [])


def test_detection_reads_larger_format_and_reports_other(read_files):
    files = make_yolo_files("b.jpg") | {"c.jpg": IMAGE, "c.xml": make_voc_xml()}
    dataset = read_files(BASE_FILES | files)
    assert list(get_contents(dataset)) == ["a.jpg", "b.jpg"]
    assert get_issue_kinds(dataset) == {
        "c.xml": "labels in another format than YOLO, image skipped"
    }


def test_detection_only_reports_invalid_file_of_other_format(read_files):
    (issue,) = read_files(BASE_FILES | {"meta.json": [{"file_name": "a.jpg"}]}).issues
    assert "meta.json is not valid COCO JSON" in issue.detail


@pytest.mark.parametrize(
    ("filename", "content", "format_name"),
    [
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "CSV"),
        ("a.json", [{"image": "a.jpg", "annotations": [{"coordinates": {}}]}], "Create ML"),
        ("via.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}, "VGG"),
        ("a.txt", "Car 0.00 0 1.85 387 181 423 203 1.67 1.87 3.69 -16.5 2.39 58.49 1.57", "KITTI"),
        ("a.txt", "gsd:0.1\n10 10 50 10 50 40 10 40 plane 0", "DOTA"),
        ("a.txt", "684,8,273,116,0,0,0,0", "MOT or VisDrone"),
        ("_annotations.txt", "a.jpg 10,20,30,40,0", "Keras YOLO"),
        ("labels.json", {"labels": {"a": [{"bounding_box": [0, 0, 1, 1]}]}}, "FiftyOne"),
        ("a.xml", "<annotation><imagesize></imagesize><pt></pt></annotation>", "LabelMe XML"),
        ("train.tfrecord", b"\0\1", "TFRecord"),
    ],
)
def test_detection_names_unsupported_format(read_files, filename, content, format_name):
    with pytest.raises(DataError, match=f"{filename} is {format_name}.*not supported"):
        read_files({filename: content, "a.jpg": IMAGE, "classes.txt": "cat"})


def test_detection_names_json_file_of_unknown_format(read_files):
    with pytest.raises(DataError, match=r"a\.json is JSON in an unknown format"):
        read_files({"a.json": {"objects": []}, "a.jpg": IMAGE})


@pytest.mark.parametrize(
    ("manifest", "expected_format", "ignored_file"),
    [({"data.yaml": "names: [cat]"}, "YOLO", "a.xml"), ({}, "Pascal VOC", "a.txt")],
)
def test_detection_breaks_tie_by_manifest_and_reports_other_format(
    read_files, manifest, expected_format, ignored_file
):
    dataset = read_files(BASE_FILES | manifest | {"a.xml": make_voc_xml("dog")})
    assert dataset.format == expected_format
    assert get_issue_kinds(dataset) == {
        ignored_file: f"second labels in another format than {expected_format}, ignored"
    }
