"""The initial model of a run: the source's weights, with anchors and heads for the dataset."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from yolomodel import model_zoo
from yolomodel.arrays import Floats
from yolomodel.class_names import COCO_CLASSES, normalize_class_name
from yolomodel.diagnostics import fit
from yolomodel.errors import ModelError
from yolomodel.modeling.architecture import Architecture, Conv
from yolomodel.modeling.darknet_config import read_darknet_config
from yolomodel.modeling.darknet_weights import load_weights
from yolomodel.modeling.loading import (
    infer_resize_mode,
    is_checkpoint,
    load_model,
    resolve_source_path,
)
from yolomodel.modeling.network import ConvBlock, Model, Network
from yolomodel.modeling.resnet import (
    RESNET_DEPTHS,
    build_resnet,
    load_imagenet_weights,
    parse_resnet_name,
)
from yolomodel.modeling.yolov3 import VARIANTS
from yolomodel.ops.anchors import Scale
from yolomodel.ops.assignment import NEIGHBOR_SCALE_XY
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN
from yolomodel.training.crops import Crop
from yolomodel.training.options import TrainingOptions

logger = logging.getLogger(__name__)

_DEFAULT_ARCH = "resnet18"
# The initial objectness of a new head. It keeps the background from dominating the first steps.
_OBJECTNESS_PRIOR = 1 / 400


def initialize_model(
    options: TrainingOptions, name: str, classes: tuple[str, ...], crops: Sequence[Crop]
) -> tuple[Model, int]:
    """Return the model, and the number of its leading convolutions that are pretrained."""
    source, pretrained_count = _load_source(options, len(classes))
    source = source.with_input(options.size, options.resize)
    architecture = source.network.architecture
    images = ((crop.size, crop.get_ground_truth().boxes) for crop in crops)
    box_sizes = fit.compute_input_box_sizes(images, architecture.size, source.resize)
    scales = select_anchors(box_sizes, architecture.get_scales())
    # Pretrained heads converge faster with the loss that trained them.
    is_fine_tuning = pretrained_count == len(source.network.get_conv_blocks())
    loss = options.resolve_loss(source.loss if is_fine_tuning else "ciou")
    if loss == "ciou":
        scales = tuple(scale.model_copy(update={"scale_xy": NEIGHBOR_SCALE_XY}) for scale in scales)
    network = Network(_replace_heads(architecture, len(classes), scales))
    model = Model(
        network, name, classes, resize=source.resize, loss=loss, train_images=source.train_images
    )
    _transfer_weights(source, model, pretrained_count)
    return model, pretrained_count


def select_anchors(box_sizes: Floats, scales: tuple[Scale, ...]) -> tuple[Scale, ...]:
    """Return `scales` if their anchors fit. Else refit those whose stride is fine enough."""
    current_fit = fit.measure_fit(box_sizes, scales)
    logger.info("anchors: %s", _describe_fit(current_fit))
    if current_fit.is_acceptable():
        return scales
    for kept_count in range(len(scales)):
        refitted = fit.refit_anchors(box_sizes, scales[kept_count:])
        if not fit.find_too_coarse_scales(refitted):
            break
    new_scales = scales[:kept_count] + refitted
    new_fit = fit.measure_fit(box_sizes, new_scales)
    if new_fit.mean_best_iou <= current_fit.mean_best_iou:
        return scales
    logger.info("anchors, refitted: %s", _describe_fit(new_fit))
    return new_scales


def _describe_fit(result: fit.Fit) -> str:
    recall = result.best_possible_recall
    return f"mean IoU {result.mean_best_iou:.2f}, best possible recall {recall:.1%}"


def _build_network(options: TrainingOptions, default_arch: str, class_count: int) -> Network:
    if options.cfg and options.arch:
        raise ModelError("--cfg and --arch both specify the architecture: omit one")
    if options.cfg:
        return Network(read_darknet_config(options.cfg))
    name = options.arch or default_arch
    if name in RESNET_DEPTHS:
        return Network(build_resnet(name, class_count))
    if name not in VARIANTS:
        names = ", ".join([*VARIANTS, *RESNET_DEPTHS])
        raise ModelError(f"invalid architecture {name!r}: expected one of {names}")
    return Network(VARIANTS[name](class_count))


def _load_source(options: TrainingOptions, class_count: int) -> tuple[Model, int]:
    """Return the source model, and the number of its convolutions that are pretrained."""
    source = options.source
    arch = options.arch or _DEFAULT_ARCH
    if source is None and not options.cfg and arch in RESNET_DEPTHS:
        source = f"timm/{arch}.a1_in1k"
    if source is None:
        logger.warning("starting from random weights, which needs much data and time: see --from")
        return Model(_build_network(options, arch, class_count), name="", classes=()), 0
    if source.startswith("timm/") and not Path(source).exists():
        arch = parse_resnet_name(source)
        if options.cfg or options.arch not in (None, arch):
            raise ModelError(f"{source} determines the architecture: omit --cfg and --arch")
        network = _build_network(options, arch, class_count)
        return Model(network, name="", classes=()), load_imagenet_weights(network, source)
    path = resolve_source_path(source)
    if is_checkpoint(path):
        if options.arch:
            raise ModelError(f"{path} contains its architecture: omit --arch")
        model = load_model(str(path), options.cfg)
    elif published_name := model_zoo.identify_weights(path):
        if options.arch not in (None, published_name):
            raise ModelError(f"{path} has the weights of {published_name}, not of {options.arch}")
        model = _load_published_model(path, options.cfg)
    else:
        network = _build_network(options, "yolov3", len(COCO_CLASSES))
        model = Model(network, name="", classes=(), resize=infer_resize_mode(path, options.cfg))
        return model, load_weights(network, path, partial=True)
    return model, len(model.network.get_conv_blocks())


def _load_published_model(path: Path, cfg: Path | None) -> Model:
    """Darknet users often pair published weights with a cfg that was edited for their classes."""
    if cfg is None or (edited := read_darknet_config(cfg)).class_count == len(COCO_CLASSES):
        return load_model(str(path), cfg)
    network = Network(_replace_heads(edited, len(COCO_CLASSES), edited.get_scales()))
    load_weights(network, path)
    return Model(network, name="", classes=COCO_CLASSES)


def _replace_heads(
    architecture: Architecture, class_count: int, scales: Sequence[Scale]
) -> Architecture:
    layers = list(architecture.layers)
    for index, scale in zip(architecture.get_heads(), scales, strict=True):
        output_conv = layers[index - 1]
        if not isinstance(output_conv, Conv) or output_conv.normalize or output_conv.groups > 1:
            raise ModelError(
                "training needs an ungrouped convolution without batch norm before each head"
            )
        filters = len(scale.anchors) * (FIRST_CLASS_COLUMN + class_count)
        layers[index - 1] = output_conv.model_copy(update={"filters": filters})
        layers[index] = layers[index].model_copy(update=scale.model_dump(exclude={"stride"}))
    return architecture.model_copy(update={"layers": tuple(layers), "class_count": class_count})


@torch.no_grad()
def _transfer_weights(source: Model, target: Model, pretrained_count: int) -> None:
    """Copy the pretrained blocks; of a head, the box, objectness and same-name class channels."""
    network = target.network
    head_blocks = {network.blocks[index - 1] for index in network.architecture.get_heads()}
    source_width = FIRST_CLASS_COLUMN + source.network.architecture.class_count
    target_width = FIRST_CLASS_COLUMN + len(target.classes)
    columns = _match_columns(source.classes, target.classes)
    pairs = zip(source.network.get_conv_blocks(), network.get_conv_blocks(), strict=True)
    for index, (source_block, target_block) in enumerate(pairs):
        if target_block in head_blocks:
            _initialize_head_bias(target_block, len(target.classes))
        if index >= pretrained_count:
            continue
        if target_block not in head_blocks:
            target_block.load_state_dict(source_block.state_dict())
            continue
        for old, new in zip(source_block.parameters(), target_block.parameters(), strict=True):
            values = torch.unflatten(old, 0, (-1, source_width))[:, list(columns.values())]
            torch.unflatten(new, 0, (-1, target_width))[:, list(columns)] = values


def _match_columns(source_classes: Sequence[str], target_classes: Sequence[str]) -> dict[int, int]:
    """Map each column of the target's logits to the source's column of the same meaning, if any."""
    source_columns = {
        normalize_class_name(name): column
        for column, name in enumerate(source_classes, start=FIRST_CLASS_COLUMN)
    }
    columns = {column: column for column in range(FIRST_CLASS_COLUMN)}
    for column, name in enumerate(map(normalize_class_name, target_classes), FIRST_CLASS_COLUMN):
        if name in source_columns:
            columns[column] = source_columns[name]
    return columns


def _initialize_head_bias(block: ConvBlock, class_count: int) -> None:
    assert block.conv.bias is not None
    bias = nn.init.zeros_(block.conv.bias).view(-1, FIRST_CLASS_COLUMN + class_count)
    bias[:, OBJECTNESS_COLUMN] = math.log(_OBJECTNESS_PRIOR)
    bias[:, FIRST_CLASS_COLUMN:] = -math.log(max(class_count - 1, 0.1))  # A uniform class prior.
