"""YOLOv3 on a ResNet backbone, as Darknet layers, and the loading of timm's ImageNet weights."""

import safetensors.torch
import torch
from huggingface_hub import constants, hf_hub_download
from torch import Tensor, nn

from yolomodel.errors import ModelError
from yolomodel.modeling.architecture import Architecture, MaxPool, Route, Shortcut
from yolomodel.modeling.network import Network
from yolomodel.modeling.yolov3 import ArchitectureBuilder

RESNET_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}
"""The number of residual blocks in each stage."""

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


def build_resnet(name: str, class_count: int) -> Architecture:
    """Build a ResNet with a light path aggregation (PAN) neck."""
    builder = ArchitectureBuilder(class_count)
    stage_indices, _ = _add_backbone(builder, name)
    builder.add_pan_neck(stage_indices[:0:-1], width=256)
    return builder.build()


def parse_resnet_name(repository: str) -> str:
    """Return `resnet18` for `timm/resnet18.a1_in1k`."""
    name = repository.removeprefix("timm/").partition(".")[0]
    if name not in RESNET_DEPTHS:
        raise ModelError(
            f"unsupported backbone {repository}: expected timm's {', '.join(RESNET_DEPTHS)}"
        )
    return name


def load_imagenet_weights(network: Network, repository: str) -> int:
    """Load the backbone from Hugging Face, and return the number of convolutions loaded."""
    weights = _download_weights(repository)
    # A `Network` scales pixels by 1 / 255, so ImageNet's normalization is folded into the first
    # block. That is exact except at the border, whose padding becomes black.
    weights["conv1.weight"] /= torch.tensor(_IMAGENET_STD).view(3, 1, 1)
    mean_response = weights["conv1.weight"].sum(dim=(2, 3)) @ torch.tensor(_IMAGENET_MEAN)
    weights["bn1.running_mean"] += mean_response

    def load_module(module: nn.Module, key: str) -> None:
        module.load_state_dict({name: weights[f"{key}.{name}"] for name in module.state_dict()})

    _, timm_keys = _add_backbone(ArchitectureBuilder(1), parse_resnet_name(repository))
    for block, (conv_key, norm_key) in zip(network.get_conv_blocks(), timm_keys, strict=False):
        load_module(block.conv, conv_key)
        load_module(block.norm, norm_key)
    return len(timm_keys)


def _download_weights(repository: str) -> dict[str, Tensor]:
    # huggingface_hub reads the environment variable of this name only once, at import.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # Its HTTP library, and so the error types, vary by version.
        raise ModelError(f"cannot download {repository}: {error}") from error


def _add_backbone(
    builder: ArchitectureBuilder, name: str
) -> tuple[list[int], list[tuple[str, str]]]:
    """Return each stage's output index, and timm's keys of each convolution and its batch norm."""
    stage_indices = []
    timm_keys = [("conv1", "bn1")]
    channels = 64
    builder.add_conv(channels, 7, stride=2, activation="relu")
    last_index = builder.add(MaxPool(size=3, stride=2))
    for stage, block_count in enumerate(RESNET_DEPTHS[name]):
        width = 64 << stage
        for block in range(block_count):
            stride = 2 if stage and not block else 1
            prefix = f"layer{stage + 1}.{block}"
            convs = [(width, 3, stride), (width, 3, 1)]
            if name == "resnet50":
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            for number, conv in enumerate(convs, start=1):
                residual_index = builder.add_conv(
                    *conv, activation="relu" if number < len(convs) else "linear"
                )
                timm_keys.append((f"{prefix}.conv{number}", f"{prefix}.bn{number}"))
            if stride > 1 or channels != convs[-1][0]:
                channels = convs[-1][0]
                builder.add(Route(sources=(last_index,)))
                builder.add_conv(channels, 1, stride, activation="linear")
                timm_keys.append((f"{prefix}.downsample.0", f"{prefix}.downsample.1"))
                last_index = residual_index
            last_index = builder.add(Shortcut(source=last_index, activation="relu"))
        stage_indices.append(last_index)
    return stage_indices, timm_keys
