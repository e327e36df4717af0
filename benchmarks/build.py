"""`python -m benchmarks.build WORKLOAD [VARIANT]` exports a workload's model into the cache."""

from typing import Annotated

import numpy as np
import onnx
import torch
import typer
from torch import Tensor

from benchmarks import workloads
from yolomodel import hardware
from yolomodel.class_names import COCO_CLASSES
from yolomodel.export import export_model
from yolomodel.export.tracing import OPSET, DecodingNetwork
from yolomodel.graph.editing import find_ancestor_nodes, remove_decoding, replace_nodes
from yolomodel.graph.fp16 import convert_to_fp16
from yolomodel.graph.quantization import quantize_to_int8
from yolomodel.io.files import write_atomically
from yolomodel.io.image import LazyImage, find_images
from yolomodel.metadata import read_model
from yolomodel.modeling.architecture import Architecture, Conv, Head
from yolomodel.modeling.loading import load_model
from yolomodel.modeling.network import Model, Network
from yolomodel.modeling.yolov3 import ANCHORS, VARIANTS
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN, decode_predictions
from yolomodel.ops.resize import compute_resize_transform

# Seeded weights are biased so that about this many boxes per image reach NMS, as in real use.
_CANDIDATE_COUNT = 12


def main(
    workload: str, variant: Annotated[workloads.Variant, typer.Argument()] = "default"
) -> None:
    """Export one variant of a workload's model."""
    path = workloads.get_model_path(workload, variant)
    path.parent.mkdir(parents=True, exist_ok=True)
    if variant == "default":
        uses_int8 = workload != "overhead" and not hardware.get_gpu_count()
        export_model(_create_model(workload), path, () if uses_int8 else None)
        return
    if variant == "stock":
        graph = _export_stock_graph(_create_model(workload).network)
    else:
        graph, metadata = read_model(workloads.prepare_model(workload))
        if variant == "fp16":
            convert_to_fp16(graph)
        else:
            assert metadata.int8 is not None
            remove_decoding(graph)
            quantize_to_int8(graph, metadata.int8)
        metadata.write_to_graph(graph)
    with write_atomically(path) as temporary_path:
        onnx.save(graph, temporary_path, format="protobuf")


def _create_model(workload: str) -> Model:
    match workload:
        case "tiny":
            return load_model(str(workloads.get_data_directory() / "darknet/yolov3-tiny.weights"))
        case "yolov3":
            return _create_seeded_model(workload, VARIANTS["yolov3"](len(COCO_CLASSES)))
        case "overhead":
            conv = Conv(filters=255, stride=32, normalize=False, activation="linear")
            layers = (conv, Head(anchors=ANCHORS[0]))
            architecture = Architecture(layers=layers, class_count=len(COCO_CLASSES))
            return _create_seeded_model(workload, architecture)
    raise typer.BadParameter(
        f"invalid workload {workload!r}: expected one of {', '.join(workloads.WORKLOAD_TITLES)}"
    )


@torch.no_grad()
def _create_seeded_model(name: str, architecture: Architecture) -> Model:
    torch.manual_seed(0)
    network = Network(architecture).train()
    paths = find_images([workloads.get_data_directory() / "coco/calibration"])[:6]
    input_images = [
        compute_resize_transform(image.size, architecture.size, "letterbox").apply_to_image(
            image.decode()
        )
        for image in map(LazyImage, paths)
    ]
    batch = torch.from_numpy(np.stack(input_images))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.fill_(0.5)
    network(batch)  # Sets the batch norm statistics.
    objectness = network.eval()(batch)[..., OBJECTNESS_COLUMN]
    threshold = objectness.quantile(1 - _CANDIDATE_COUNT / objectness.shape[1])
    for block in network.get_conv_blocks():
        if block.conv.bias is not None:
            bias = block.conv.bias.view(3, -1)
            bias[:, OBJECTNESS_COLUMN] -= threshold + np.log(3)  # The logit of 0.25 is -log(3).
            bias[:, FIRST_CLASS_COLUMN] = 10
            bias[:, FIRST_CLASS_COLUMN + 1 :] = -6
    return Model(network=network, name=name, classes=COCO_CLASSES)


class _StockNetwork(DecodingNetwork):
    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        return decode_predictions(self.network(images), self.priors, torch)


def _export_stock_graph(network: Network) -> onnx.ModelProto:
    """Return a conventional export: float NCHW input, and every anchor's decoded prediction."""
    width, height = network.architecture.size
    program = torch.onnx.export(
        _StockNetwork(network).eval(),
        (torch.zeros(2, height, width, 3, dtype=torch.uint8),),
        output_names=["predictions"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    input_name = graph.input[0].name
    next(node for node in graph.node if node.op_type == "Conv").input[0] = input_name
    replace_nodes(graph, find_ancestor_nodes(graph, ["predictions"]))
    shape: list[str | int] = ["batch", 3, height, width]
    graph.input[0].CopyFrom(
        onnx.helper.make_tensor_value_info(input_name, onnx.TensorProto.FLOAT, shape)
    )
    return model


if __name__ == "__main__":
    typer.run(main)
