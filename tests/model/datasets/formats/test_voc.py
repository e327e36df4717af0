import pytest

from helpers.datasets import CAT, IMAGE, get_contents, get_issue_kinds, make_voc_xml
from yolomodel.datasets import read_dataset

NESTED_ENTITIES = '<!ENTITY e0 "cat">' + "".join(
    f'<!ENTITY e{depth + 1} "{f"&e{depth};" * 10}">' for depth in range(7)
)


def test_voc_reads_devkit_with_main_splits_only(read_files):
    extra = "<difficult>1</difficult><part><name>paw</name></part>"
    files = {
        "Annotations/1.xml": make_voc_xml("猫"),
        "Annotations/2.xml": make_voc_xml(extra=extra),
        "JPEGImages/1.jpg": IMAGE,
        "JPEGImages/2.jpg": IMAGE,
        "SegmentationClass/1.png": IMAGE,
        "ImageSets/Main/train.txt": "1\r\n",
        "ImageSets/Main/test.txt": "2",
        "ImageSets/Main/cat_train.txt": "1 -1",
        "ImageSets/Segmentation/train.txt": "2",
    }
    dataset = read_files({f"VOC2007/{name}": content for name, content in files.items()})
    assert get_contents(dataset) == {
        "VOC2007/JPEGImages/1.jpg": ["train", ("猫", *CAT[1:])],
        "VOC2007/JPEGImages/2.jpg": ["test", CAT],
    }
    assert [sample.difficult.tolist() for sample in dataset.samples] == [[False], [True]]
    assert dataset.category_ids is None
    assert dataset.issues == []


def test_voc_ignores_namespace(read_files):
    text = make_voc_xml().replace("<annotation>", '<annotation xmlns="urn:labels">')
    assert get_contents(read_files({"a.xml": text, "a.jpg": IMAGE})) == {"a.jpg": [CAT]}


@pytest.mark.parametrize(
    "text",
    [
        make_voc_xml(box=(1, 2, "3,5", 4)),
        make_voc_xml(size=("inf", 100)),
        make_voc_xml()[:-5],
        "<doc/>",
        '<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]>' + make_voc_xml("&e;"),
        f"<!DOCTYPE a [{NESTED_ENTITIES}]>" + make_voc_xml("&e7;"),
    ],
    ids=[
        "decimal comma",
        "infinite size",
        "truncated",
        "other root",
        "external entity",
        "expansion",
    ],
)
def test_voc_skips_image_with_unreadable_labels(read_files, text):
    dataset = read_files({"a.xml": make_voc_xml(), "a.jpg": IMAGE, "b.xml": text, "b.jpg": IMAGE})
    assert get_issue_kinds(dataset) == {"b.xml": "unreadable labels, image skipped"}
    assert list(get_contents(dataset)) == ["a.jpg"]


@pytest.mark.parametrize(("encoding", "name"), [("GBK", "安全帽"), ("windows-1251", "кошка")])
def test_voc_uses_declared_encoding(read_files, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{make_voc_xml(name)}'
    dataset = read_files({"a.xml": text.encode(encoding), "a.jpg": IMAGE})
    assert (dataset.classes, dataset.issues) == ((name,), [])


def test_voc_reads_bccd(data):
    dataset = read_dataset(data / "bccd")
    assert dataset.classes == ("Platelets", "RBC", "WBC")
    assert [len(dataset.get_split(name)) for name in ("train", "val", "test")] == [205, 87, 72]
    assert [issue.kind for issue in dataset.issues] == ["empty box, skipped"] * 2
