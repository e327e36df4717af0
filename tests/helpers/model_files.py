"""Variants of an exported model file."""

import onnx

from yolomodel.metadata import read_model


def write_model_variant(source, path, **metadata_fields):
    """Replace `path` atomically with a copy of `source` that has other metadata."""
    graph, metadata = read_model(source)
    metadata.model_copy(update=metadata_fields).write_to_graph(graph)
    temporary_path = path.with_suffix(".tmp")
    onnx.save(graph, temporary_path, format="protobuf")
    return temporary_path.replace(path)
