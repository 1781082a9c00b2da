"""Plays a comparison into a video file and a window."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import cv2

from edge_tta.errors import EdgeTTAError
from edge_tta.sources import Stream

from . import drawing
from .comparison import Comparison
from .scene import SceneFrame
from .window import Window

CODECS = {".mp4": "mp4v", ".avi": "MJPG"}  # those that every OpenCV wheel can write
STILLS_FPS = 4.0


def check_video_path(path: Path, source: str | None) -> None:
    if path.suffix.lower() not in CODECS or path.is_dir():
        raise EdgeTTAError(f"Cannot write a video to {path}. Name a {' or '.join(CODECS)} file.")
    if not path.parent.is_dir():
        raise EdgeTTAError(f"The folder for {path} does not exist. Create it first.")
    if source and path.exists() and Path(source).exists() and path.samefile(source):
        raise EdgeTTAError(f"The output {path} is the source itself. Choose another with -o.")
    if path.exists() and path.stat().st_size:
        video = cv2.VideoCapture(str(path.absolute()))
        size = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if size != (drawing.WIDTH, drawing.HEIGHT):
            raise EdgeTTAError(
                f"{path} exists and is not a video of this demo, so it will not be overwritten. "
                "Choose another with -o."
            )


def play(
    comparison: Comparison,
    stream: Stream,
    path: Path,
    show: bool,
    labelled: bool,
    progress: Callable[[int, int], None],
) -> None:
    """`labelled` says that the model's classes are those of the scene's frames."""
    # Written beside its place, so that a failed run leaves an earlier video as it was.
    with tempfile.TemporaryDirectory(prefix=".demo.", dir=path.parent) as folder:
        draft = Path(folder, f"video{path.suffix.lower()}").absolute()
        with ExitStack() as cleanup:
            codec = cv2.VideoWriter.fourcc(*CODECS[draft.suffix])
            fps = min(stream.fps or STILLS_FPS, 60.0)
            video = cv2.VideoWriter(str(draft), codec, fps, (drawing.WIDTH, drawing.HEIGHT))
            cleanup.callback(video.release)
            if not video.isOpened():
                raise EdgeTTAError(f"This OpenCV cannot encode {path}. Try an .avi file.")
            if window := Window.open_if_possible() if show else None:
                cleanup.callback(window.close)
            for done, frame in enumerate(itertools.islice(stream.frames, comparison.length), 1):
                truth = frame.truth if labelled and isinstance(frame, SceneFrame) else None
                image = drawing.draw(comparison, comparison.step(frame.image, truth))
                video.write(image)
                progress(done, comparison.length)
                if window:
                    window.show(image)
                    if window.dismissed:
                        break
        draft.chmod(path.stat().st_mode if path.exists() else 0o600)  # it may show a camera
        draft.replace(path)
