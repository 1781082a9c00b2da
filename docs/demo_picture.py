"""Makes the README's picture: python docs/demo_picture.py BUNDLE

The demo's own photographs are ImageNet's, which can't be shipped, so this tours free ones.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import skimage.data

from edge_tta.demo.photos import shots
from edge_tta.sources import open_source, read_image

PHOTOS = (
    *("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg", "camera.png"),
    *("clock_motion.png", "coins.png", "brick.png", "gravel.png", "hubble_deep_field.jpg"),
)
FRAMES = 200
SHOWN = 185  # a view of coffee.png

photos = [read_image(Path(skimage.data.data_dir, name)) for name in PHOTOS]
with tempfile.TemporaryDirectory() as folder:
    for number, shot in enumerate(itertools.islice(shots(photos), FRAMES)):
        cv2.imwrite(f"{folder}/{number}.png", shot.image)
    video = f"{folder}/demo.avi"
    demo = "demo", folder, "--bundle", sys.argv[1], "--shift", "low_light", "--no-show"
    subprocess.run([sys.executable, "-m", "edge_tta", *demo, "-o", video], check=True)
    board = next(itertools.islice(open_source(video).frames, SHOWN - 1, None))
cv2.imwrite(str(Path(__file__).with_name("demo.jpg")), board.image, [cv2.IMWRITE_JPEG_QUALITY, 80])
