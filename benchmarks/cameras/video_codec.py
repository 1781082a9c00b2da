"""Frames as they come out of a network camera's H.264 stream."""

from fractions import Fraction

import av
import numpy as np

SUFFIX = "+h264"  # ends the name of a shift that is followed by the codec
CODED_SHIFTS = tuple(each + SUFFIX for each in ("low_light:3", "low_light:5", "contrast:4"))
SENSOR_SHIFTS = tuple(each + SUFFIX for each in ("sensor_noise", "steep_curve", "infrared"))


class VideoCodec:
    """Each frame is coded from those before it, so one of these serves one stream, in order."""

    def __init__(self, preset: str = "veryfast") -> None:
        self._encoder = av.CodecContext.create("libx264", "w")
        self._decoder, self._frames = av.CodecContext.create("h264", "r"), 0
        self._encoder.thread_count = self._decoder.thread_count = 1
        self._encoder.pix_fmt, self._encoder.time_base = "yuv420p", Fraction(1, 10)
        self._encoder.options = {"crf": "26", "tune": "zerolatency", "preset": preset}

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if not self._frames:
            self._encoder.height, self._encoder.width = frame.shape[:2]
        raw = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "bgr24")
        raw.pts, self._frames = self._frames, self._frames + 1
        (packet,) = self._encoder.encode(raw)
        (decoded,) = self._decoder.decode(packet)
        return decoded.to_ndarray(format="bgr24")
