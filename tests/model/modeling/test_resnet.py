"""The backbone, against a plain ResNet that reads a state dict with timm's names."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import safetensors.torch
import torch
from torch.nn import functional

from helpers.images import make_pixels
from yolomodel.errors import ModelError
from yolomodel.modeling import resnet
from yolomodel.modeling.network import Network
from yolomodel.modeling.resnet import build_resnet, load_imagenet_weights, parse_resnet_name

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def run_reference_resnet(images, depths, bottleneck, weights):
    """Return the last stage's features. Tensors missing from `weights` are added at random."""

    def apply_conv(x, key, norm, filters, size, stride=1, padding=None):
        shape = (filters, x.shape[1], size, size)
        kernel = weights.setdefault(f"{key}.weight", torch.randn(shape) / x.shape[1] ** 0.5 / size)
        weights.setdefault(f"{norm}.num_batches_tracked", torch.tensor(1))
        centers = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
        values = [
            weights.setdefault(f"{norm}.{name}", center + 0.2 * (torch.rand(filters) - 0.5))
            for name, center in centers.items()
        ]
        x = functional.conv2d(x, kernel, None, stride, size // 2 if padding is None else padding)
        return functional.batch_norm(x, *values)

    black_border = functional.pad(images.permute(0, 3, 1, 2) / 255, (3, 3, 3, 3))
    x = apply_conv((black_border - MEAN) / STD, "conv1", "bn1", 64, 7, stride=2, padding=0)
    x = functional.max_pool2d(x.relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, start=1):
        for block in range(depth):
            prefix = f"layer{stage}.{block}"
            width = 32 << stage
            stride = 2 if stage > 1 and not block else 1
            convs = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for n, conv in enumerate(convs, start=1):
                y = apply_conv(y.relu(), f"{prefix}.conv{n}", f"{prefix}.bn{n}", *conv)
            if y.shape != x.shape:
                x = apply_conv(
                    x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", y.shape[1], 1, stride
                )
            x = (x + y).relu()
    return x


@pytest.mark.parametrize(
    ("name", "depths", "conv_count"),
    [("resnet18", (2, 2, 2, 2), 20), ("resnet50", (3, 4, 6, 3), 53)],
)
@torch.no_grad()
def test_backbone_matches_reference_resnet(name, depths, conv_count, tmp_path, monkeypatch):
    torch.manual_seed(0)
    images = torch.tensor(make_pixels(96, 64)[None])
    weights = {}
    expected = run_reference_resnet(images, depths, name == "resnet50", weights)
    safetensors.torch.save_file(weights, tmp_path / "timm")
    monkeypatch.setattr(resnet, "hf_hub_download", lambda *_: tmp_path / "timm")
    network = Network(build_resnet(name, 2)).eval()
    neck_inputs = []
    assert load_imagenet_weights(network, f"timm/{name}.a1_in1k") == conv_count
    neck = network.get_conv_blocks()[conv_count]
    neck.register_forward_pre_hook(lambda _, inputs: neck_inputs.extend(inputs))
    network(images)
    torch.testing.assert_close(neck_inputs[0], expected, rtol=1e-3, atol=1e-3)
    assert [scale.stride for scale in network.architecture.get_scales()] == [32, 16, 8]


def test_load_imagenet_weights_reports_download_error(monkeypatch):
    def raise_error(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(resnet, "hf_hub_download", raise_error)
    with pytest.raises(ModelError, match=r"cannot download timm/resnet18.*no route"):
        load_imagenet_weights(None, "timm/resnet18.a1_in1k")


def test_parse_resnet_name_rejects_other_backbones():
    with pytest.raises(ModelError, match="resnet18, resnet34, resnet50"):
        parse_resnet_name("timm/vit_base_patch16_224")


def record_hub_requests(code, home):
    """Run `code` against a local mock hub, and return each request's path and User-Agent."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        def do_HEAD(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(home),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        server.shutdown()
    return requests


def test_load_imagenet_weights_sends_no_telemetry(tmp_path):
    control = "import huggingface_hub; huggingface_hub.hf_hub_download('timm/a', 'file')"
    assert any("torch/" in agent for _, agent in record_hub_requests(control, tmp_path))
    code = "from yolomodel.modeling import resnet; resnet.load_imagenet_weights(None, 'timm/a')"
    [(path, user_agent)] = record_hub_requests(code, tmp_path)
    assert path == "/timm/a/resolve/main/model.safetensors"
    assert "torch/" not in user_agent
