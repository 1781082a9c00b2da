"""Runs whole C++ programs, and compares them with Python: whole_hosts.py CASE ARGUMENT..."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import cv2
import numpy as np

import edge_tta
from edge_tta.export.calibrate.probe import probe_arrays, probe_files
from edge_tta.formats.bundle import Bundle
from edge_tta.runtime.engine import Engine

HERE = Path(__file__).resolve().parent
BUNDLE = HERE.parent.parent / "tests" / "fixtures" / "format-1" / "tiny.tta"


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def varied_frames(count):
    random = np.random.default_rng(0)
    coarse = random.integers(0, 256, (count, 4, 4, 3)) * random.uniform(0.1, 1, (count, 1, 1, 3))
    return [cv2.resize(cells, (40, 30)) for cells in coarse.astype(np.uint8)]


def hazy_frames(count):
    """Shifted, and varied too, or auto would answer with the frozen model and learn nothing."""
    coarse = np.random.default_rng(1).integers(170, 247, (count, 4, 4, 3), np.uint8)
    return [cv2.resize(cells, (40, 30)) for cells in coarse]


def replay(camera, frames, state):
    """What replay.cpp prints."""

    def stats():
        return json.loads(json.dumps(dataclasses.asdict(camera.stats)))

    actions = {
        10: camera.reset,
        20: camera.freeze,
        25: camera.unfreeze,
        35: lambda: camera.save(state),
        45: lambda: camera.load(state),
        50: camera.mark_home,
    }
    for number, frame in enumerate(frames):
        result = (camera.predict if number % 2 else camera)(frame, with_frozen=number % 5 == 0)
        if number % 4 == 1:
            camera.learn()
        for answer in filter(None, (result, result.frozen)):
            arrays = answer.probabilities.tolist(), answer.logits.tolist()
            yield [answer.index, answer.label, answer.confidence, *arrays]
        if number in actions:
            actions[number]()
        if number % 10 == 0:
            yield stats()
    yield camera.parameters.tolist()
    yield stats()


def with_probe_set(folder):
    """The tiny bundle, and a few pictures by which it tracks what it forgets."""
    (pictures := folder / "probe").mkdir()
    for number, frame in enumerate(varied_frames(4)):
        cv2.imwrite(str(pictures / f"{number}.png"), frame)
    bundle = Bundle.read(shutil.copytree(BUNDLE, folder / "probed.tta"))
    arrays = bundle.arrays | probe_arrays(Engine(bundle, 1), probe_files(pictures))
    return Bundle.write(bundle.folder, bundle.manifest, arrays).folder


def same_as_python(folder, program):
    """Bit for bit. A field that Python's Stats gains fails this until C++ has it too."""
    frames = varied_frames(50) + hazy_frames(300)
    np.stack(frames).tofile(folder / "frames")
    bundle = with_probe_set(folder)
    printed = run(program, bundle, folder / "frames", folder / "cpp.state").stdout.splitlines()

    model = edge_tta.load(bundle, "cpu", "numpy", threads=1)
    auto = model.adapter("auto", window=4, entropy_limit=2)
    tent = model.adapter("tent", window=2, lr=0.01, nesterov=True, reset="periodic", period=60)
    sar = model.adapter("sar", window=4, entropy_limit=1)
    expected = [*model.labels, model.device, model.kernels]
    default, source = model.adapter(), auto.parameters
    for camera in (default, auto, tent, sar):
        expected += replay(camera, frames, folder / "python.state")
    assert default.stats.health.shifted and default.stats.learned_frames
    for camera in (auto, tent, sar):
        assert (camera.parameters != source).any(), f"it learned nothing: {camera.stats}"
    assert tent.stats.health.events and any(tent.stats.health.retention.trend.values())

    for number, (line, wanted) in enumerate(zip(printed, expected, strict=True)):
        assert json.loads(line) == wanted, f"line {number}:\n{line}\n{wanted}"

    learned = []
    for name in ("cpp.state", "python.state"):
        sar.load(folder / name)
        learned.append(sar.parameters.tolist())
    assert learned[0] == learned[1]


def example_host(folder, program):
    frames = hazy_frames(60)
    clip, state = folder / "clip.mkv", folder / "camera.state"
    video = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"FFV1"), 10, (40, 30))  # lossless
    for frame in frames:
        video.write(frame)
    video.release()

    camera = edge_tta.load(BUNDLE).adapter()
    for total in (60, 120):  # the second run carries on from the first one's state
        results = [camera(frame, with_frozen=True) for frame in frames]
        done = run(program, BUNDLE, clip, state)
        assert done.stdout.splitlines() == [
            f"{n}\t{r.confidence:.2f} {r.label}\tfrozen: {r.frozen.confidence:.2f} {r.frozen.label}"
            for n, r in enumerate(results)
        ]
        assert f"{total} frames" in done.stderr
    assert any(abs(r.confidence - r.frozen.confidence) > 0.01 for r in results), "it never adapted"
    assert "Cannot open" in run(program, BUNDLE, folder / "absent.mp4", status=2).stderr


def installed_library(folder, cmake, build):
    run(cmake, "--install", build, "--prefix", folder / "staged")
    prefix = (folder / "staged").rename(folder / "moved prefix")
    for file in [*prefix.rglob("*.hpp"), *prefix.rglob("*.cmake")]:
        assert not re.search("python|pybind", file.read_text(), re.IGNORECASE), file
    library = next(prefix.rglob("libedge_tta.so"))
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", library).stdout
    for line in symbols.splitlines():
        assert re.match(r"\w+ \w (\w+ (name )?for )?edge_tta::(?!detail|.*::Impl::)", line), line

    built = folder / "consumer"
    run(cmake, "-S", HERE / "consumer", "-B", built, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(cmake, "--build", built)
    result = edge_tta.load(BUNDLE).adapter()(np.array([[[20, 40, 220]]], np.uint8))
    answer = f"{result.label} {result.confidence:.6f}\n"
    bare = {"cwd": "/", "env": {}}
    assert run(built / "consumer", BUNDLE, **bare).stdout == answer
    plugin = built / "libplugin.so"
    assert run(built / "plugin_host", plugin, BUNDLE, **bare).stdout == 2 * answer
    in_python = f"import ctypes; ctypes.CDLL({str(plugin)!r}).classify({bytes(BUNDLE)!r})"
    assert run(sys.executable, "-c", in_python, **bare).stdout == answer

    # Another environment, which leaves a mark when it is entered, and borrows this one's packages.
    other = folder / "another venv"
    venv.create(other)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": other}))
    mark = f"open({str(folder / 'mark')!r}, 'w').close()"
    borrow = f"site.addsitedir({sysconfig.get_path('purelib')!r})"
    (packages / "borrow.pth").write_text(f"import site; {mark}; {borrow}")
    assert run(built / "consumer", BUNDLE, env={"EDGE_TTA_ENVIRONMENT": other}).stdout == answer
    assert (folder / "mark").exists()


if __name__ == "__main__":
    cases = {case.__name__: case for case in (same_as_python, example_host, installed_library)}
    with tempfile.TemporaryDirectory() as scratch:
        cases[sys.argv[1]](Path(scratch), *sys.argv[2:])
