"""Ids while a video plays, from a detector and a tracker that are both under Apache-2.0.

    pip install transformers trackers
    python examples/live.py MODEL door.mp4 [hall.mp4 ...]

It adds to live.db, with each video as a camera. Afterwards: lreid-bench gallery people live.db
"""

import sys
import time
from pathlib import Path

import supervision as sv
import torch
from trackers import ByteTrackTracker
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import lreid_plugins as lp

DETECTOR = "facebook/detr-resnet-50"
FRAMES_A_SECOND = 5
SIZE = {"shortest_edge": 480, "longest_edge": 800}


@torch.inference_mode()
def people_in(frame, processor, detector) -> sv.Detections:
    inputs = processor(frame[..., ::-1].copy(), size=SIZE, return_tensors="pt")
    outputs, sizes = detector(**inputs), [frame.shape[:2]]
    (boxes,) = processor.post_process_object_detection(outputs, 0.9, sizes)
    found = sv.Detections.from_transformers(boxes)
    return found[found.class_id == detector.config.label2id["person"]]


def main(model: str, *videos: str) -> None:
    processor = AutoImageProcessor.from_pretrained(DETECTOR)
    detector = AutoModelForObjectDetection.from_pretrained(DETECTOR)
    with lp.LiveGallery("live.db", model) as gallery:
        for video in videos:
            camera, start, shown = Path(video).stem, time.time(), {}
            fps = sv.VideoInfo.from_video_path(video).fps
            stride = max(1, round(fps / FRAMES_A_SECOND))
            tracker = ByteTrackTracker(frame_rate=fps / stride)
            for number, frame in enumerate(sv.get_video_frames_generator(video, stride)):
                tracked, seconds = (
                    tracker.update(people_in(frame, processor, detector)),
                    number * stride / fps,
                )
                boxes = sv.clip_boxes(tracked.xyxy, frame.shape[1::-1])
                for box, track in zip(boxes, tracked.tracker_id, strict=True):
                    if track < 0:  # The tracker has not confirmed it yet.
                        continue
                    crop = sv.crop_image(frame, box)
                    person = gallery.add([crop], camera, track, [start + seconds], channels="bgr")
                    if shown.get(track) != person:
                        print(f"{camera}, {seconds:.1f} s: track {track} is {person}")
                    shown[track] = person


if __name__ == "__main__":
    main(*sys.argv[1:])
