"""A detector finds things, and a classifier says what each one is. Both adapt to the camera.

python examples/detect_then_classify.py yolox.tta resnet18.tta street.mp4 --only car
"""

import argparse

import numpy as np

import edge_tta
from edge_tta.sources import open_source

SMALLEST_SIDE = 8  # pixels; a smaller crop shows the classifier nothing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector", help="a bundle whose task is detect")
parser.add_argument("classifier", help="a bundle that classifies")
parser.add_argument("source", help="a camera index, URL, video or folder of images")
parser.add_argument("--only", metavar="LABEL", help="classify only the boxes with this label")
args = parser.parse_args()

try:
    detector, classifier = edge_tta.load(args.detector), edge_tta.load(args.classifier)
    frames = open_source(args.source).frames
except edge_tta.EdgeTTAError as error:
    parser.error(str(error))
if (detector.task, classifier.task) != ("detect", "classify"):
    parser.error(f"The bundles' tasks are {detector.task} and {classifier.task}.")
if args.only and args.only not in detector.labels:
    parser.error(f"The detector has no label {args.only!r}.")
detect, classify = detector.adapter(), classifier.adapter()

for number, frame in enumerate(frames):
    found = detect(frame.image)
    wanted = [
        (label, (x1, y1, x2, y2))
        for label, (x1, y1, x2, y2) in zip(
            found.labels, np.rint(found.boxes).astype(int), strict=True
        )
        if args.only in (None, label) and min(x2 - x1, y2 - y1) >= SMALLEST_SIDE
    ]
    crops = [frame.image[y1:y2, x1:x2] for _, (x1, y1, x2, y2) in wanted]  # any sizes, or none
    for (label, box), result in zip(wanted, classify.batch(crops), strict=True):
        print(number, *box, repr(label), repr(result.label), f"{result.confidence:.2f}", sep="\t")
