from dataclasses import replace

from yolomodel.datasets import read_dataset
from yolomodel.inference.preprocessing import MAX_TILES
from yolomodel.training.crops import split_sample


def test_split_sample_enlarges_tiles_to_stay_within_serving_limit(squares):
    sample = replace(read_dataset(squares).samples[0], size=(8000, 6000))
    _, *tiles = split_sample(sample, 64)
    assert MAX_TILES / 2 < len(tiles) <= MAX_TILES
    assert tiles[-1].region[2:] == sample.size
