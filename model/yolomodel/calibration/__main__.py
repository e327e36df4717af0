"""`python -m yolomodel.calibration MODEL` adds int8 to a model file that lacks it, in place."""

import sys
from pathlib import Path

import onnx

from yolomodel.calibration import calibrate_int8
from yolomodel.io.files import write_atomically
from yolomodel.metadata import read_model

path = Path(sys.argv[1])
graph, metadata = read_model(path)
if metadata.int8 is None:
    metadata.model_copy(update={"int8": calibrate_int8(graph, metadata)}).write_to_graph(graph)
    with write_atomically(path) as temporary_path:
        onnx.save(graph, temporary_path, format="protobuf")
