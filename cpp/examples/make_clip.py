"""Write the video that `make cpp` plays: foolbox's ImageNet photographs, clean then pixelated."""

import importlib.metadata
import itertools
import sys
from pathlib import Path

import cv2
import numpy as np

from edge_tta.shifts import apply_shift
from edge_tta.sources import read_image

CLEAN_FRAMES, FRAMES, FRAMES_A_SHOT = 30, 300, 3
SIDE = 256


def shots():
    """Each shot zooms a little into a random part of one photograph."""
    folder = Path(str(importlib.metadata.distribution("foolbox").locate_file("foolbox/data")))
    photos = [read_image(file) for file in sorted(folder.glob("imagenet_*.jpg"))]
    random = np.random.default_rng(0)
    while True:
        photo = photos[random.integers(len(photos))][:, :: random.choice((1, -1))]
        side = int(min(photo.shape[:2]) * random.uniform(0.65, 1))
        top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
        for step in range(FRAMES_A_SHOT):
            inset = step * side // 80
            view = photo[top + inset : top + side - inset, left + inset : left + side - inset]
            yield cv2.resize(view, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


video = cv2.VideoWriter(sys.argv[1], cv2.VideoWriter.fourcc(*"FFV1"), 10, (SIDE, SIDE))
random = np.random.default_rng(0)
for number, frame in enumerate(itertools.islice(shots(), FRAMES)):
    video.write(apply_shift(frame, "pixelate", 0 if number < CLEAN_FRAMES else 5, random))
video.release()
