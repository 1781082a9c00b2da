"""Makes the README's picture: python docs/demo_picture.py

It plays the demo as `make demo` does, and keeps the last frame under the full shift that the frozen
model gets wrong, whatever the adapted one says.
"""

import tempfile
from pathlib import Path

import cv2

import edge_tta
from edge_tta.cli.demo import DEFAULT_FRAMES, DEFAULT_SEVERITY, DEFAULT_SHIFT, default_bundle
from edge_tta.demo.comparison import Comparison
from edge_tta.demo.drawing import draw
from edge_tta.demo.scene import Scene

scene = Scene()
with tempfile.TemporaryDirectory() as folder:
    model = edge_tta.load(default_bundle(Path(folder), scene))
    comparison = Comparison(model, "auto", DEFAULT_SHIFT, DEFAULT_SEVERITY, DEFAULT_FRAMES)
    for severity, frame in zip(comparison.severities, scene.live(), strict=False):
        shown = comparison.step(frame.image, frame.truth)
        if severity == DEFAULT_SEVERITY and shown.results[0].index != frame.truth:
            picture = draw(comparison, shown)
cv2.imwrite(str(Path(__file__).with_name("demo.jpg")), picture, [cv2.IMWRITE_JPEG_QUALITY, 88])
