import pytest

from helpers.datasets import IMAGE, get_contents, get_issue_kinds, make_yolo_files
from yolomodel.errors import DataError


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("data.yaml", "names: [no, 007, 猫, A, a]"),
        ("data.yml", "names:\n  4: a\n  0: no\n  1: 007\n  2: 猫\n  3: A"),
        ("classes.txt", "no\r\n007\r\n猫\r\nA\r\na\r\n\r\n"),
        ("classes.txt", "0 no\n1: 007\n2\t猫\n3,A\n4 a"),
    ],
)
def test_class_names_stay_as_typed(read_files, filename, text):
    dataset = read_files({filename: text} | make_yolo_files("a.jpg"))
    assert (dataset.classes, dataset.issues) == (("no", "007", "猫", "A", "a"), [])


def test_class_names_reject_conflicting_files(read_files):
    with pytest.raises(DataError, match=r"coco\.names and .*obj\.names name different classes"):
        read_files({"coco.names": "person", "obj.names": "cat"} | make_yolo_files("a.jpg"))


@pytest.mark.parametrize(
    ("class_ids", "expected"), [((0, 2), ["cup", "plate"]), ((1, 2), ["plate", "fork"])]
)
def test_class_names_count_blank_line_unless_labels_use_its_id(read_files, class_ids, expected):
    lines = "".join(f"{class_id} .5 .5 .2 .4\n" for class_id in class_ids)
    dataset = read_files({"classes.txt": "cup\n\nplate\nfork", "a.jpg": IMAGE, "a.txt": lines})
    assert [name for name, *_ in get_contents(dataset)["a.jpg"]] == expected
    assert get_issue_kinds(dataset) == {"classes.txt": "blank line among the class names"}


@pytest.mark.parametrize(
    ("files", "expected", "kind"),
    [
        ({"data.yaml": "train: .\nnc: 2"}, ("class_0", "class_1"), "no class names"),
        ({"classes.txt": "\n"}, ("class_0",), "no class names"),
        ({"data.yaml": "train: .\nnc: 2", "classes.txt": "cat"}, ("cat",), "wrong class count"),
        ({"classes.txt": "café".encode("cp1252")}, ("café",), "ambiguous encoding"),
    ],
)
def test_class_names_report_their_fallback(read_files, files, expected, kind):
    dataset = read_files(files | make_yolo_files("a.jpg"))
    assert dataset.classes == expected
    assert [issue.kind[: len(kind)] for issue in dataset.issues] == [kind]


def test_class_names_accept_file_that_extends_another(read_files):
    names = {"labels/a/classes.txt": "cat", "labels/b/classes.txt": "cat\ndog"}
    dataset = read_files(names | make_yolo_files("images/a/1.jpg", "images/b/2.jpg"))
    assert (dataset.classes, dataset.issues) == (("cat", "dog"), [])
