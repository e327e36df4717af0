"""Count the objects that cross a line in a video or a live stream.

    python examples/count_line_crossings.py yolov3-tiny street.mp4 --line 0 400 1280 400

It requires the `video` extra, `supervision` and `trackers`: see docs/video.md.
"""

import argparse
import json

import supervision
from trackers import ByteTrackTracker

from yolomodel import Detector, Options
from yolomodel.io.video import VideoReader

# ByteTrack continues an existing track through low-scored detections.
MIN_CONFIDENCE = 0.1
NEW_TRACK_CONFIDENCE = 0.4


def count_line_crossings(
    detector: Detector, video: VideoReader, line: supervision.LineZone
) -> dict[str, dict[str, int]]:
    """Return the number of crossings in each direction, by class name."""
    tracker = ByteTrackTracker(
        frame_rate=video.frame_rate,
        track_activation_threshold=NEW_TRACK_CONFIDENCE,
        high_conf_det_threshold=NEW_TRACK_CONFIDENCE,
    )
    for _, detections in detector.detect_video(video, Options(confidence=MIN_CONFIDENCE)):
        tracked = tracker.update(detections.to_supervision())
        line.trigger(tracked[tracked.tracker_id >= 0])  # An unconfirmed track has the id -1.
    classes = detector.metadata.classes
    counts = {"in": line.in_count_per_class, "out": line.out_count_per_class}
    return {
        direction: {name: items[index] for index, name in enumerate(classes) if index in items}
        for direction, items in counts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Count the objects that cross a line.")
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--line", type=int, nargs=4, required=True, help="x1 y1 x2 y2, in pixels")
    arguments = parser.parse_args()
    line = supervision.LineZone(
        supervision.Point(*arguments.line[:2]),
        supervision.Point(*arguments.line[2:]),
        triggering_anchors=[supervision.Position.CENTER],
    )
    with Detector(arguments.model) as detector:
        print(json.dumps(count_line_crossings(detector, VideoReader(arguments.video), line)))


if __name__ == "__main__":
    main()
