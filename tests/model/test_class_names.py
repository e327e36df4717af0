import pytest

from yolomodel.class_names import COCO_CLASSES, normalize_class_name, to_coco_name
from yolomodel.io.files import read_names


def test_coco_classes_equal_respelled_darknet_names(data):
    assert tuple(map(to_coco_name, read_names(data / "darknet/coco.names"))) == COCO_CLASSES


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("Traffic_Light", "traffic  light", True),
        ("tvmonitor", "TV", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("car", "cart", False),
        ("A", "a", False),
    ],
)
def test_normalize_class_name_unifies_spellings(a, b, same):
    assert (normalize_class_name(a) == normalize_class_name(b)) is same
