import numpy as np
import pytest
import torch

from yolomodel.errors import ModelError
from yolomodel.model_zoo import PUBLISHED_WEIGHTS
from yolomodel.modeling.darknet_config import read_darknet_config
from yolomodel.modeling.darknet_weights import get_stored_tensors, load_weights
from yolomodel.modeling.network import Network
from yolomodel.modeling.yolov3 import VARIANTS


@pytest.fixture
def network(small_cfg):
    return Network(read_darknet_config(small_cfg))


@pytest.mark.parametrize("name", PUBLISHED_WEIGHTS)
def test_variant_size_equals_published_file_size(name):
    with torch.device("meta"):
        blocks = Network(VARIANTS[name](80)).get_conv_blocks()
    value_count = sum(tensor.numel() for block in blocks for tensor in get_stored_tensors(block))
    assert 20 + 4 * value_count == PUBLISHED_WEIGHTS[name].byte_count


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("change", [-4, 4])
def test_load_weights_reports_actual_and_expected_size(network, write_weights, change, partial):
    path = write_weights(network.architecture)
    expected = path.stat().st_size
    path.write_bytes((path.read_bytes() + bytes(4))[: expected + change])
    with pytest.raises(ModelError, match=f"has {expected + change:,} bytes.* needs {expected:,}"):
        load_weights(network, path, partial=partial)


def test_load_weights_accepts_backbone_only_if_partial(network, write_weights):
    before = [block.conv.weight.clone() for block in network.get_conv_blocks()]
    path = write_weights(network.architecture, conv_count=3)
    assert load_weights(network, path, partial=True) == 3
    after = [block.conv.weight for block in network.get_conv_blocks()]
    assert list(map(torch.equal, before, after, strict=True)) == [False] * 3 + [True] * 4
    with pytest.raises(ModelError, match="incomplete"):
        load_weights(network, path)


def test_load_weights_rejects_nan(network, write_weights):
    path = write_weights(network.architecture)
    path.write_bytes(path.read_bytes()[:-4] + np.float32("nan").tobytes())
    with pytest.raises(ModelError, match="NaN"):
        load_weights(network, path)
