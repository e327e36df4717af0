import logging
from types import SimpleNamespace

from yolomodel.training import progress


def test_track_steps_logs_duration_then_progress_lines_without_terminal(monkeypatch, caplog):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    steps = range(100, 300)
    with caplog.at_level(logging.INFO, "yolomodel"):
        for step in progress.track_steps(steps, steps, images_per_step=4):
            clock.seconds += 5 if step == steps.start else 0.5
    assert caplog.messages == [
        "expected duration: about 01:29 at 8.0 images/s, plus validation",
        "step 181/300: 8.0 images/s, about 00:59 left",
        "step 241/300: 8.0 images/s, about 00:29 left",
    ]
