"""A small fixed camera: a textured scene, subjects that cross it, and a model fitted on it."""

import cv2
import numpy as np

from edge_tta.methods.auto.pictures.explanation import explain
from edge_tta.methods.auto.pictures.signature import at_usual_size, signature_of, textured_tiles
from support import DATA, pytorch, tensor_of

SIDE, CLASSES = 56, 3
CARS, PEOPLE = "car-detection.mp4", "one-by-one-person-detection.mp4"
COLOURS = None, (60, 90, 210), (200, 150, 60)  # class 0 is the empty scene


def backdrop(seed=0):
    random = np.random.default_rng(seed)
    broad = cv2.resize(random.uniform(70, 170, (5, 5, 3)), (SIDE, SIDE))
    return broad + cv2.resize(random.normal(0, 24, (SIDE // 2,) * 2), (SIDE, SIDE))[..., None]


def footage(count, seed=0, labels=None, scene=0):
    """Frames and their classes."""
    random, back = np.random.default_rng(seed), backdrop(scene)
    labels = np.resize(np.arange(CLASSES) if labels is None else labels, count)
    stream = []
    for label in labels:
        frame, (top, left) = back.copy(), random.integers(SIDE - 22, size=2)
        if label:
            frame[top : top + 22, left : left + 22] = COLOURS[label] + random.normal(0, 8, 3)
        stream.append(pixels(frame + random.normal(0, 1, frame.shape)))
    return stream, labels


def pixels(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


DOWN, ACROSS = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j][..., None]
LAMP = 0.6 / (1 + ((DOWN - 0.7) ** 2 + (ACROSS - 0.3) ** 2) / 0.1)  # the light that reaches
HAZE = 0.12 + 0.25 * DOWN  # the share of the scene that gets through


def rain(frame, random):
    return pixels(0.4 * frame + 45 * (random.random(LAMP.shape) > 0.9))


def coded(frame, quality):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def curved(frame, gamma):
    return pixels(255 * (frame / 255) ** gamma)


def demosaiced_noise(frame, random):
    mosaic = pixels(random.normal(128, 35, frame.shape[:2]))
    return pixels(frame + (cv2.cvtColor(mosaic, cv2.COLOR_BayerRG2BGR) - 128.0))


FAULTS = {
    "dusk": lambda frame, random: pixels(0.15 * frame),
    "blur": lambda frame, random: cv2.GaussianBlur(frame, (0, 0), 2.3),
    "noise": lambda frame, random: pixels(frame + random.normal(0, 45, frame.shape)),
    "blocks": lambda frame, random: np.kron(
        cv2.resize(frame, (14, 14), interpolation=cv2.INTER_AREA), np.ones((4, 4, 1), np.uint8)
    ),
    "lamp": lambda frame, random: pixels(LAMP * frame),
    "haze": lambda frame, random: pixels(HAZE * frame + (1 - HAZE) * 190),
    "grey": lambda frame, random: pixels(np.dstack([frame @ (0.1, 0.3, 0.2)] * 3)),
    "rain": rain,
    "curve": lambda frame, random: curved(frame, 3),
    "grain": demosaiced_noise,
    "covered": lambda frame, random: np.full_like(frame, 3),
}


def spoiled(stream, fault):
    random = np.random.default_rng(0)
    return [FAULTS[fault](frame, random) for frame in stream]


def error(ours, theirs):
    return np.abs(np.subtract(ours, theirs, dtype=float)).mean()


def any_two_pictures(random):
    """From black to clipped, and from flat to varied."""
    sides, gains = random.integers(1, 9, (2, 2)), random.choice([0, 1, 100, 5000], 2)
    return [
        pixels(cv2.resize(gain * random.normal(0.3, 1, (*side, 3)), (SIDE, SIDE)))
        for side, gain in zip(sides, gains, strict=True)
    ]


def filmed(video, count):
    capture = cv2.VideoCapture(str(DATA / "videos" / video))
    return [
        cv2.resize(capture.read()[1], (416, 234), None, 0, 0, cv2.INTER_AREA) for _ in range(count)
    ]


def explanation_of(good, live):
    watched = textured_tiles(np.array([signature_of(at_usual_size(each)) for each in good]))
    return finished(explain(good, live, None, watched))


def finished(work):
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def fitted_net(norm=None):
    """Random filters under a least-squares head."""
    torch = pytorch()
    nn = torch.nn
    norm = norm or (lambda channels: nn.BatchNorm2d(channels, momentum=1.0))
    torch.manual_seed(0)
    body = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), norm(8), nn.ReLU()),
        *(nn.Conv2d(8, 12, 3, 2, 1), norm(12), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    stream, labels = footage(90, seed=99)
    head, wanted = nn.Linear(12, CLASSES), 6 * np.eye(CLASSES)[labels]
    with torch.no_grad():
        features = body(torch.cat([tensor_of(frame) for frame in stream])).double().numpy()
        mean = features.mean(axis=0)
        centred = features - mean
        weight = np.linalg.solve(centred.T @ centred + 0.01 * np.eye(12), centred.T @ wanted)
        head.weight.copy_(torch.from_numpy(weight.T))
        head.bias.copy_(torch.from_numpy(-mean @ weight))
    return nn.Sequential(body, head).eval()
