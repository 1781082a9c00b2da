"""Hand an adapting detector's boxes to `supervision`, which draws them on each frame.

pip install 'supervision>=0.34.3'  # some earlier ones install a second OpenCV
python examples/with_supervision.py yolox.tta street.mp4 drawn
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import supervision as sv

import edge_tta
from edge_tta.sources import open_source


def to_detections(result: edge_tta.Result) -> sv.Detections:
    return sv.Detections(
        xyxy=result.boxes,
        confidence=result.scores,
        class_id=result.indices,
        data={"class_name": np.array(result.labels, str)},
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle", help="a bundle whose task is detect")
parser.add_argument("source", help="a camera index, URL, video or folder of images")
parser.add_argument("output", type=Path, help="a new folder, for a picture of each frame")
args = parser.parse_args()

try:
    model, frames = edge_tta.load(args.bundle), open_source(args.source).frames
    if model.task != "detect":
        parser.error(f"The bundle's task is {model.task}.")
    args.output.mkdir()
except (edge_tta.EdgeTTAError, OSError) as error:
    parser.error(str(error))
camera, boxes, labels = model.adapter(), sv.BoxAnnotator(), sv.LabelAnnotator()

for number, frame in enumerate(frames):
    detections = to_detections(camera(frame.image))
    drawn = labels.annotate(boxes.annotate(frame.image.copy(), detections), detections)
    cv2.imencode(".jpg", drawn)[1].tofile(args.output / f"{number:06}.jpg")
