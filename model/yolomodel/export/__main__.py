"""`python -m yolomodel.export NAME OUTPUT`: export for a process that must not import torch."""

import sys
from pathlib import Path

from yolomodel.export import export_model
from yolomodel.modeling.loading import load_model

export_model(load_model(sys.argv[1]), Path(sys.argv[2]), ())
