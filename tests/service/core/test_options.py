from helpers.fake_engine import FakeEngineClient
from yolomodel import Options
from yolomodel.inference.request import MAX_OVERLAP
from yoloserve.core.options import build_options
from yoloserve.schemas.detection import OptionsQuery

METADATA = FakeEngineClient().metadata


def test_build_options_has_same_defaults_as_python_api():
    assert build_options(OptionsQuery(), METADATA) == Options()


def test_build_options_converts_every_parameter():
    query = OptionsQuery(
        confidence="0.4,motorbike:0.6",
        iou=0.1,
        max_detections=7,
        classes="person, 1",
        agnostic=True,
        tile="64",
        overlap=MAX_OVERLAP,
        region="1,2,3,4",
    )
    assert query.model_fields_set == OptionsQuery.model_fields.keys() - {"model"}
    assert build_options(query, METADATA) == Options(
        confidence=0.4,
        iou=0.1,
        max_detections=7,
        classes=(0, 1),
        agnostic=True,
        class_confidence={1: 0.6},
        tile=64,
        overlap=MAX_OVERLAP,
        region=(1, 2, 3, 4),
    )
