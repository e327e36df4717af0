import pytest

from helpers.datasets import CAT, IMAGE, get_contents, get_issue_kinds
from yolomodel.errors import DataError

CORNERS = 'xtl="80" ytl="30" xbr="120" ybr="70"'
BOX = f'<box label="cat" {CORNERS}/>'


def make_cvat(body):
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    return f"<annotations><meta><task><labels>{labels}</labels></task></meta>{body}</annotations>"


def make_image_element(shapes, subset="default"):
    return f'<image name="a.jpg" subset="{subset}" width="200" height="100">{shapes}</image>'


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (BOX + '<tag label="dog"/>', CAT),
        (
            '<box label="cat" xtl="70" ytl="40" xbr="130" ybr="60" rotation="90"/>',
            ("cat", 90, 20, 110, 80),
        ),
        ('<polygon label="cat" points="80,30;120,50;90,70"/>', CAT),
        ('<mask label="cat" rle="1" left="80" top="30" width="40" height="40"/>', CAT),
        ('<ellipse label="cat" cx="100" cy="50" rx="20" ry="20" rotation="30"/>', CAT),
    ],
    ids=["box", "rotated box", "polygon", "mask", "ellipse"],
)
def test_cvat_reads_bounding_box_of_shape(read_files, shape, expected):
    text = make_cvat(make_image_element(shape))
    dataset = read_files({"annotations.xml": text, "images/a.jpg": IMAGE})
    assert get_contents(dataset) == {"images/a.jpg": [expected]}
    assert (dataset.format, dataset.classes, dataset.issues) == ("CVAT", ("dog", "cat"), [])


def test_cvat_reads_subsets_of_project(read_files):
    text = make_cvat(make_image_element(BOX, "Train") + make_image_element("", "Validation"))
    images = dict.fromkeys(["images/Train/a.jpg", "images/Validation/a.jpg"], IMAGE)
    contents = get_contents(read_files({"annotations.xml": text} | images))
    assert list(contents.values()) == [["train", CAT], ["val"]]


def test_cvat_reads_visible_frames_of_track(read_files):
    boxes = f'<box frame="0" outside="0" {CORNERS}/><box frame="1" outside="1" {CORNERS}/>'
    images = dict.fromkeys(["images/frame_000000.PNG", "images/frame_000001.PNG"], IMAGE)
    dataset = read_files({"a.xml": make_cvat(f'<track label="cat">{boxes}</track>')} | images)
    assert get_contents(dataset) == {"images/frame_000000.PNG": [CAT]}


def test_cvat_reports_shape_without_area(read_files):
    text = make_cvat(make_image_element(BOX + '<points label="cat" points="1,2"/>'))
    dataset = read_files({"a.xml": text, "a.jpg": IMAGE})
    assert get_issue_kinds(dataset) == {"a.xml": "shape without an area, skipped"}


def test_cvat_error_names_invalid_file(read_files):
    text = make_cvat(make_image_element('<box label="cat" xtl="1"/>'))
    with pytest.raises(DataError, match=r"a\.xml is not valid CVAT XML: expected numbers in <box>"):
        read_files({"a.xml": text, "a.jpg": IMAGE})


def test_cvat_reads_splits_of_qualified_subset_names(read_files):
    text = make_cvat(
        make_image_element(BOX, "pets_train")
        + make_image_element(BOX, "pets_val").replace("a.jpg", "b.jpg")
    )
    dataset = read_files({"annotations.xml": text, "a.jpg": IMAGE, "b.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": ["train", CAT], "b.jpg": ["val", CAT]}


@pytest.mark.parametrize("parent_tag", ["task", "meta"])
def test_cvat_rejects_frames_of_another_size_than_video(read_files, parent_tag):
    size = "<original_size><width>400</width><height>200</height></original_size>"
    text = make_cvat(f'<track label="cat"><box frame="0" {CORNERS}/></track>')
    text = text.replace(f"</{parent_tag}>", f"{size}</{parent_tag}>")
    with pytest.raises(DataError, match="the labels are for 400x200"):
        read_files({"annotations.xml": text, "images/frame_000000.jpg": IMAGE})
