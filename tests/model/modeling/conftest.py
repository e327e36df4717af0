import struct

import numpy as np
import pytest


@pytest.fixture
def small_cfg(tmp_path):
    """A non-square cfg with every supported layer, grouped convolutions and `scale_x_y`."""
    conv = "convolutional batch_normalize=1 pad=1"
    logits = "convolutional filters=14 size=1 activation=linear"
    yolo = "yolo classes=2 num=4 anchors=4,6,9,7,15,20,30,24"
    sections = [
        "net width=96 height=64 channels=3",
        f"{conv} filters=8 size=3 stride=2 activation=leaky",
        "maxpool size=2 stride=2",
        f"{conv} filters=8 size=3 groups=8 activation=relu",
        f"{conv} filters=8 size=1 groups=2 activation=swish",
        "shortcut from=-3 activation=linear",
        "route layers=-1 groups=2 group_id=1",
        "shortcut from=2 activation=leaky",  # The source has more channels.
        f"{conv} filters=12 size=1 activation=leaky",
        "shortcut from=2 activation=linear",  # The source has fewer channels.
        f"{conv} filters=8 size=5 stride=2 activation=mish",
        "maxpool size=2 stride=1",
        "maxpool size=5 stride=1",
        logits,
        f"{yolo} mask=2,3 scale_x_y=1.2",
        "route layers=-3",
        "upsample stride=2",
        "route layers=-1,4",
        logits,
        f"{yolo} mask=0,1",
    ]
    path = tmp_path / "small.cfg"
    lines = (f"[{name}]\n" + "\n".join(options) for name, *options in map(str.split, sections))
    path.write_text("\n\n".join(lines) + "\n")
    return path


@pytest.fixture
def write_weights(tmp_path):
    """Writes seeded weights for an architecture in Darknet's layout, without using the loader."""

    def write_weights(architecture, version=(0, 2, 0), conv_count=None):
        rng = np.random.default_rng(0)
        path = tmp_path / "random.weights"
        in_channels = [3, *(shape.channels for shape in architecture.get_feature_shapes())]
        pairs = zip(architecture.layers, in_channels, strict=False)
        convs = [(layer, channels) for layer, channels in pairs if layer.kind == "conv"]
        with path.open("wb") as file:
            file.write(struct.pack("<3iq" if version[1] == 2 else "<4i", *version, 12345))
            for layer, channels in convs[:conv_count]:
                ranges = [(-0.2, 0.2), (0.8, 1.2), (-0.2, 0.2), (0.8, 1.2)]
                for low, high in ranges[: 4 if layer.normalize else 1]:
                    rng.uniform(low, high, layer.filters).astype("<f4").tofile(file)
                fan_in = channels // layer.groups * layer.size**2
                kernel = rng.random(layer.filters * fan_in, np.float32) - 0.5
                (kernel * (12 / fan_in) ** 0.5).tofile(file)
        return path

    return write_weights
