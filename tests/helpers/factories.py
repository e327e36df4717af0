"""Small models with seeded random weights."""

import numpy as np
import torch

from helpers.constants import TOY_CLASSES
from helpers.images import make_pixels
from yolomodel.modeling.network import Model, Network
from yolomodel.modeling.yolov3 import ArchitectureBuilder


def build_toy_architecture(classes=3, width=8):
    """Three scales at 96x96, with `width` channels in every convolution."""
    builder = ArchitectureBuilder(classes)
    stages = [builder.add_conv(width, 3, stride=2) for _ in range(5)]
    builder.add_head(width, ((40, 60), (60, 40), (80, 80)))
    route = stages[4]
    for stage, anchors in ((3, ((20, 30), (30, 20), (35, 35))), (2, ((6, 8), (10, 14), (16, 12)))):
        route = builder.add_upsample_route(route, width, stages[stage])
        builder.add_head(width, anchors)
    return builder.build().with_input_size((96, 96))


def build_toy_model(seed=0, architecture=None):
    """Random weights, with batch norm set from noise so that the logits depend on the image."""
    torch.manual_seed(seed)
    network = Network(architecture or build_toy_architecture()).train()
    with torch.no_grad():
        for block in network.get_conv_blocks():
            if block.conv.bias is None:
                block.norm.momentum = 1
            else:
                block.conv.weight.normal_(std=0.3)
                block.conv.bias.zero_().view(3, -1)[:, 4] = -1.5
        network(torch.from_numpy(np.stack([make_pixels(96, 96, seed) for seed in range(8)])))
    return Model(network.eval(), "toy", TOY_CLASSES)
