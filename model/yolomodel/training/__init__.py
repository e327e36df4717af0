"""Training: from a labeled dataset to an exported model."""

from yolomodel.training.options import TrainingOptions
from yolomodel.training.run import train

__all__ = ["TrainingOptions", "train"]
