import pytest

from yolomodel.errors import ModelError
from yolomodel.modeling.darknet_config import read_darknet_config


def replace_first(path, old, new):
    """Replace the first `old`, and return its line number."""
    before, separator, after = path.read_text().partition(old)
    assert separator
    path.write_text(before + new + after)
    return before.count("\n") + 1


def test_read_config_returns_size_classes_and_scales(small_cfg):
    architecture = read_darknet_config(small_cfg)
    assert (architecture.size, architecture.class_count) == ((96, 64), 2)
    assert [(s.stride, s.anchors, s.scale_xy) for s in architecture.get_scales()] == [
        (8, ((15, 20), (30, 24)), 1.2),
        (4, ((4, 6), (9, 7)), 1),
    ]


def test_read_config_ignores_whitespace_comments_and_training_options(small_cfg):
    expected = read_darknet_config(small_cfg)
    head = "; a head\n[yolo] # größer\njitter=.3\nxnor=0"
    text = small_cfg.read_text().replace("[yolo]", head)
    small_cfg.write_text(text.replace("=", " = ").replace(",", ",  "), "utf-8-sig", newline="\r\n")
    assert read_darknet_config(small_cfg) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", None),
        ("nms_kind=default\nbeta_nms=0.9", None),
        ("nms_kind=greedynms\nbeta_nms=0.9", 0.6),
        ("nms_kind=diounms", 0.6),
        ("nms_kind=diounms\nbeta_nms=0.9", 0.9),
    ],
)
def test_read_config_returns_diou_exponent(small_cfg, options, expected):
    small_cfg.write_text(small_cfg.read_text().replace("[yolo]", f"[yolo]\n{options}"))
    assert read_darknet_config(small_cfg).diou_exponent == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale_x_y=1.2", "beta_nms=0"),
        ("[upsample]", "[reorg]"),
        ("[yolo]", "[region]"),
        ("activation=swish", "activation=elu"),
        ("groups=8", "dilation=2"),
        ("groups=8", "antialiasing=1"),
        ("scale_x_y=1.2", "new_coords=1"),
        ("from=-3", "from=-3,-2"),
        ("filters=8", "filters=eight"),
        ("filters=8", "filters=8.5"),
        ("groups=8", "groups 8"),
    ],
)
def test_read_config_names_unsupported_option_and_line(small_cfg, old, new):
    line_number = replace_first(small_cfg, old, new)
    with pytest.raises(ModelError, match=f"small.cfg, line {line_number}:") as error:
        read_darknet_config(small_cfg)
    assert new in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=2", "classes=3", "need filters=16"),
        ("mask=2,3", "mask=3,4", "out of range for 4 anchors"),
        ("num=4", "num=5", "needs 10 numbers"),
        ("layers=-3", "layers=40", "does not precede"),
        ("layers=-1,4", "layers=-1,0", "differ in stride"),
        ("from=-3", "from=0", "differ in stride"),
        ("groups=8", "groups=3", "does not divide"),
        ("pad=1", "pad=0", "use pad=1"),
        ("filters=8", "filters=0", "greater than 0"),
        ("width=96", "width=100", "100x64 is not a multiple of 8"),
        ("channels=3", "channels=1", "the input is RGB"),
    ],
)
def test_read_config_rejects_incompatible_layers(small_cfg, old, new, message):
    replace_first(small_cfg, old, new)
    with pytest.raises(ModelError, match=rf"line \d+: .*{message}"):
        read_darknet_config(small_cfg)


@pytest.mark.parametrize(("text", "message"), [("", "not a Darknet cfg"), ("[net]", "no .yolo.")])
def test_read_config_rejects_file_without_detector(tmp_path, text, message):
    (tmp_path / "a.cfg").write_text(text)
    with pytest.raises(ModelError, match=message):
        read_darknet_config(tmp_path / "a.cfg")
