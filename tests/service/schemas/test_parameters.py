import pytest

from yoloserve.schemas.parameters import parse_confidence, parse_region, parse_tile


@pytest.mark.parametrize(
    ("value", "default", "by_class"),
    [
        (0.4, 0.4, ()),
        ("0", 0, ()),
        ("0.4,dog:0.6", 0.4, (("dog", 0.6),)),
        (" traffic light : .5 , a:b:1", None, (("traffic light", 0.5), ("a:b", 1))),
    ],
)
def test_parse_confidence_splits_default_from_classes(value, default, by_class):
    thresholds = parse_confidence(value)
    assert (thresholds.default, thresholds.by_class) == (default, by_class)


@pytest.mark.parametrize("value", ["", "dog", "dog:", "nan", "-0.1", "dog:1.1", "0,1", "0,45"])
def test_parse_confidence_rejects_invalid_text(value):
    with pytest.raises(ValueError, match="expected"):
        parse_confidence(value)


@pytest.mark.parametrize(("value", "expected"), [("Auto", "auto"), ("off", "off"), (416, 416)])
def test_parse_tile_accepts_keyword_or_size(value, expected):
    assert parse_tile(value) == expected


@pytest.mark.parametrize("value", ["-1.5, 2.9,3.1,4", (-1.5, 2.9, 3.1, 4)])
def test_parse_region_rounds_outward(value):
    assert parse_region(value) == (-2, 2, 4, 4)


@pytest.mark.parametrize("value", ["", "1,2,3,4,5", "0,0,inf,9", "a,0,9,9", "5,0,5,9", "0,9,9,0"])
def test_parse_region_rejects_invalid_text(value):
    with pytest.raises(ValueError, match="expected"):
        parse_region(value)
