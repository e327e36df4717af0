"""The output of an engine for one model input: the logits of the anchors that may be objects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from yolomodel.arrays import Floats, Ints
from yolomodel.metadata import MAX_CANDIDATES
from yolomodel.ops.box_coder import OBJECTNESS_COLUMN


@dataclass(slots=True, kw_only=True)
class Candidates:
    """Raw logits. Decoding and class thresholds are left to postprocessing."""

    logits: Floats
    """(N, 5 + classes)"""
    anchor_indices: Ints
    """(N,)"""

    def __len__(self) -> int:
        return len(self.anchor_indices)

    @classmethod
    def from_all_anchors(cls, logits: Floats) -> Self:
        """Copy the logits (A, 5 + classes) of every anchor, in order."""
        return cls(logits=logits.astype(np.float32), anchor_indices=np.arange(len(logits)))


def select_candidates(logits: Floats, min_objectness_logit: float) -> Candidates:
    """Select from every anchor's logits (A, 5 + classes), at most the top `MAX_CANDIDATES`.

    Objectness is an upper bound of every class score, so it alone can rule an anchor out.
    """
    objectness = logits[:, OBJECTNESS_COLUMN]
    anchor_indices = (objectness >= min_objectness_logit).nonzero()[0]
    if len(anchor_indices) > MAX_CANDIDATES:
        anchor_indices = np.argpartition(-objectness, MAX_CANDIDATES)[:MAX_CANDIDATES]
    return Candidates(logits=logits.take(anchor_indices, 0), anchor_indices=anchor_indices)
