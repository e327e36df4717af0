import pytest

from yolomodel.training import TrainingOptions


@pytest.mark.parametrize(
    ("is_gpu", "has_new_neck", "expected"),
    [
        (False, True, (15, 0.002, 8)),
        (False, False, (30, 0.0005, 4)),
        (True, True, (300, 0.004, 8)),
    ],
)
def test_resolve_schedule_selects_epochs_rate_and_frozen_stride(is_gpu, has_new_neck, expected):
    schedule = TrainingOptions().resolve_schedule(
        200, is_gpu=is_gpu, world_size=1, has_new_neck=has_new_neck
    )
    assert (schedule.epochs, schedule.learning_rate, schedule.frozen_stride) == expected


def test_resolve_schedule_trains_whole_backbone_at_base_rate_in_long_run():
    schedule = TrainingOptions().resolve_schedule(500, is_gpu=True, world_size=1, has_new_neck=True)
    assert (schedule.learning_rate, schedule.frozen_stride) == (0.001, 0)
