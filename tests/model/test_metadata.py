import onnx
import pytest

from yolomodel import Detector
from yolomodel.errors import DeviceError, ModelError, OptionError
from yolomodel.metadata import METADATA_KEY, read_model
from yolomodel.model_zoo import STARTER_PATH


def zero_largest_kernel(graph):
    kernel = max(graph.graph.initializer, key=lambda t: len(t.raw_data) * (len(t.dims) == 4))
    kernel.raw_data = bytes(len(kernel.raw_data))


def test_checksum_rejects_starter_with_zeroed_weights(tmp_path):
    content = bytearray(STARTER_PATH.read_bytes())
    kernel = max(onnx.load(STARTER_PATH).graph.initializer, key=lambda t: len(t.raw_data))
    offset = content.index(kernel.raw_data)
    content[offset : offset + (1 << 20)] = bytes(1 << 20)
    (path := tmp_path / "corrupt.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="do not match the stored checksum"):
        read_model(path)


def test_file_without_checksum_opens_and_self_test_rejects_corruption(toy, tmp_path):
    graph, metadata = read_model(toy)
    document = metadata.model_dump_json(exclude={"weights_sha256"})
    onnx.helper.set_model_props(graph, {METADATA_KEY: document})
    onnx.save(graph, path := tmp_path / "model.onnx")
    Detector(path, "cpu", "fp32").close()
    zero_largest_kernel(graph)
    onnx.save(graph, path)
    with pytest.raises(DeviceError, match="self-test"):
        Detector(path, "cpu", "fp32")


@pytest.mark.parametrize(
    ("update", "message"),
    [({"format": 99}, "newer yoloserve"), ({"thresholds": (0.5,)}, "1 values for 3 classes")],
)
def test_invalid_metadata_is_rejected(toy, tmp_path, update, message):
    graph, metadata = read_model(toy)
    metadata.model_copy(update=update).write_to_graph(graph)
    onnx.save(graph, tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=message):
        read_model(tmp_path / "model.onnx")


@pytest.mark.parametrize("size", [(100, 96), (0, 0), (-32, 32), (32768, 32768)])
def test_invalid_input_size_is_rejected(toy, size):
    with pytest.raises(OptionError, match="max stride, 32"):
        read_model(toy)[1].with_input_size(size)


def test_foreign_file_is_named_for_what_it_is(toy, tmp_path):
    graph = onnx.load(toy)
    del graph.metadata_props[:]
    messages_by_content = {
        graph.SerializeToString(): "ONNX model that `yoloserve export` did not create",
        toy.read_bytes()[:5000]: "truncated or corrupt ONNX",
        b"<!DOCTYPE html><html>Moved</html>": "HTML",
        b"\x89HDF\r\n\x1a\n" + bytes(64): "Keras",
    }
    for content, message in messages_by_content.items():
        (path := tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(ModelError, match=message):
            read_model(path)
