"""Converts a Darknet cfg to an `Architecture`, and rejects unsupported layers and options."""

from pathlib import Path
from typing import cast, get_args

from yolomodel.errors import ModelError
from yolomodel.modeling.architecture import (
    Activation,
    Architecture,
    Conv,
    Dropout,
    FeatureShape,
    Head,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
    infer_output_shape,
)
from yolomodel.modeling.darknet_sections import Section, read_sections

# Options of Darknet's training, which do not affect the network's output.
_IGNORED_OPTIONS = frozenset(
    """jitter ignore_thresh truth_thresh iou_thresh iou_thresh_kind random resize max max_delta
    iou_loss iou_normalizer cls_normalizer obj_normalizer delta_normalizer uc_normalizer focal_loss
    label_smooth_eps counters_per_class objectness_smooth learning_rate stopbackward onlyforward
    dont_update burnin_update train_only_bn dontsave dropblock dropblock_size_rel
    dropblock_size_abs""".split()  # noqa: SIM905
)
# Options that are supported at their default value only. Any other unknown option must be 0.
_DEFAULT_VALUES = {"dilation": "1", "scale": "1", "weights_type": "none"}
_DEFAULT_DIOU_EXPONENT = 0.6


def read_darknet_config(path: Path) -> Architecture:
    """Return the architecture that a cfg file describes."""
    net_section, *layer_sections = read_sections(path)
    class_count = 0
    diou_exponent = None
    layers: list[Layer] = []
    shapes: list[FeatureShape] = []
    for section in layer_sections:
        with section.locate_errors():
            if section.name == "yolo":
                head_class_count = section.pop_int("classes", 20)
                if class_count not in (0, head_class_count):
                    raise section.make_error(
                        f"has {head_class_count} classes, but a previous head has {class_count}"
                    )
                class_count = head_class_count
                diou_exponent = _pop_diou_exponent(section)  # Darknet uses the last head's.
            layers.append(_parse_layer(section, len(layers)))
            _reject_unknown_options(section)
            shapes.append(infer_output_shape(layers[-1], shapes, class_count))
    if not class_count:
        raise ModelError(f"{path} has no [yolo] layer")
    with net_section.locate_errors():
        if (channels := net_section.pop_int("channels", 3)) != 3:
            raise net_section.make_error(f"channels={channels} is not supported: the input is RGB")
        size = net_section.pop_int("width"), net_section.pop_int("height")
        try:
            return Architecture(
                layers=tuple(layers), class_count=class_count, diou_exponent=diou_exponent
            ).with_input_size(size)
        except ModelError as error:
            raise net_section.make_error(str(error)) from error


def is_letterbox_enabled(path: Path) -> bool:
    """Return whether a cfg file sets `letter_box=1`, an option of AlexeyAB's Darknet."""
    return bool(read_sections(path)[0].pop_int("letter_box", 0))


def _parse_layer(section: Section, layer_index: int) -> Layer:
    def resolve_index(index: float) -> int:
        absolute_index = int(index if index >= 0 else layer_index + index)
        if not 0 <= absolute_index < layer_index:
            raise section.make_error(f"refers to layer {index:g}, which does not precede it")
        return absolute_index

    match section.name:
        case "convolutional":
            size = section.pop_int("size", 1)
            padding = section.pop_int("padding", 0)
            return Conv(
                filters=section.pop_int("filters", 1),
                size=size,
                stride=section.pop_int("stride", 1),
                padding=size // 2 if section.pop_int("pad", 0) else padding,
                groups=section.pop_int("groups", 1),
                normalize=bool(section.pop_int("batch_normalize", 0)),
                activation=_pop_activation(section, "logistic"),
            )
        case "maxpool":
            stride = section.pop_int("stride", 1)
            size = section.pop_int("size", stride)
            if (padding := section.pop_int("padding", size - 1)) != size - 1:
                raise section.make_error(f"padding={padding} is not supported")
            section.options.pop("pad", None)  # It is common in cfgs, and Darknet ignores it here.
            return MaxPool(size=size, stride=stride)
        case "upsample":
            return Upsample(stride=section.pop_int("stride", 2))
        case "route":
            return Route(
                sources=tuple(map(resolve_index, section.pop_floats("layers"))),
                groups=section.pop_int("groups", 1),
                group_id=section.pop_int("group_id", 0),
            )
        case "shortcut":
            source = resolve_index(section.pop_float("from"))
            return Shortcut(source=source, activation=_pop_activation(section, "linear"))
        case "dropout":
            return Dropout(probability=section.pop_float("probability", 0.5))
        case "yolo":
            return _parse_head(section)
    raise section.make_error("is not a supported layer")


def _parse_head(section: Section) -> Head:
    sides = section.pop_floats("anchors")
    anchor_count = section.pop_int("num", len(sides) // 2)
    if len(sides) != 2 * anchor_count:
        raise section.make_error(
            f"num={anchor_count} needs {2 * anchor_count} numbers in anchors=, not {len(sides)}"
        )
    mask = [int(index) for index in section.pop_floats("mask", [*range(anchor_count)])]
    if not all(0 <= index < anchor_count for index in mask):
        raise section.make_error(f"mask={mask} is out of range for {anchor_count} anchors")
    anchors = tuple((sides[2 * index], sides[2 * index + 1]) for index in mask)
    return Head(anchors=anchors, scale_xy=section.pop_float("scale_x_y", 1))


def _pop_diou_exponent(section: Section) -> float | None:
    """In AlexeyAB's Darknet, `greedynms` is DIoU-NMS too, and any unknown kind is NMS by IoU."""
    if not (exponent := section.pop_float("beta_nms", _DEFAULT_DIOU_EXPONENT)) > 0:
        raise section.make_error(f"beta_nms={exponent:g} is not positive", "beta_nms")
    exponents = {"diounms": exponent, "greedynms": _DEFAULT_DIOU_EXPONENT}
    return exponents.get(section.options.pop("nms_kind", "default"))


def _pop_activation(section: Section, default: Activation) -> Activation:
    name = section.options.pop("activation", default)
    if name not in get_args(Activation):
        raise section.make_error(f"activation={name} is not supported", "activation")
    return cast(Activation, name)


def _reject_unknown_options(section: Section) -> None:
    for key, value in section.options.items():
        is_default = value.removesuffix(".0") == _DEFAULT_VALUES.get(key, "0")
        if key not in _IGNORED_OPTIONS and not is_default:
            raise section.make_error(f"{key}={value} is not supported", key)
