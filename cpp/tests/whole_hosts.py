"""Runs whole C++ programs, and compares them with Python: whole_hosts.py CASE ARGUMENT..."""

import dataclasses
import io
import itertools
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import av
import cv2
import numpy as np
import onnx.parser

import detectors
import edge_tta
from edge_tta.export import export
from edge_tta.export.calibrate.probe import probe_arrays, probe_files
from edge_tta.formats.bundle import Bundle
from edge_tta.runtime.engine import Engine

HERE = Path(__file__).resolve().parent
BUNDLE = HERE.parent.parent / "tests" / "fixtures" / "format-1" / "tiny.tta"

# As FFmpeg names them, in the order of the header's enums.
ORDERS = "bgr24", "rgb24", "gray", "nv12", "yuyv422"
COLOURS = None, ("bt601", "tv"), ("bt709", "tv"), ("bt601", "pc"), ("bt709", "pc")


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


def as_printed(result):
    """What json.hpp prints. A field that Python's Result gains fails until C++ has it too."""
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    fields["outputs"] = [
        [name, array.shape, array.dtype.name, array.tobytes().hex()]
        for name, array in result.outputs.items()
    ]
    fields["frozen"] = result.frozen and as_printed(result.frozen)
    return json.loads(json.dumps(fields, default=lambda array: array.tolist()))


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
        yield as_printed(result)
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
    auto = model.adapter("auto", window=4, entropy_limit=2, remember=8)
    tent = model.adapter("tent", window=2, lr=0.01, nesterov=True, reset="periodic", period=60)
    sar = model.adapter("sar", window=4, entropy_limit=1)
    expected = [model.task, list(model.labels), model.device, model.kernels]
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


def run_batches(folder, program, batches):
    """A batch is a bundle, a method, a threshold and crops. A crop is the bytes of a frame, then
    the numbers that batch.cpp takes.
    """
    lines = []
    for bundle, method, threshold, crops in batches:
        lines.append(f'"{bundle}" {method} {threshold or 0} {len(crops)}')
        for pixels, *numbers in crops:
            (file := folder / f"{len(lines)}.raw").write_bytes(pixels)
            lines.append(" ".join([f'"{file}"', *map(str, numbers)]))
    return list(map(json.loads, run(program, input="\n".join(lines)).stdout.splitlines()))


def every_task(folder, program):
    """Bit for bit, and with a detector's boxes where they were drawn."""
    drawn = {"red": (10, 20, 50, 60), "green": (70, 30, 110, 90), "blue": (120, 70, 150, 110)}
    scenes = [detectors.scene(drawn)] * 2 + [detectors.scene({})] + [detectors.scene(drawn) // 2]
    whole = 0, 0, 160, 120
    regions = whole, (5, 11, 121, 99), whole, whole
    parts = list(zip(scenes, regions, strict=True))
    crops = [(scene.tobytes(), 160, 120, 0, 0, *region) for scene, region in parts]
    batches, expected = [], []
    for kind, method, threshold in (
        ("yolox", "frozen", 0.75),
        ("yolox", "stats", None),
        ("multilabel", "auto", 0.9),
        ("raw-tail", "stats", None),
    ):
        batches.append((detectors.bundle(kind), method, threshold, crops))
        model = edge_tta.load(detectors.bundle(kind), "cpu", "numpy", threads=1)
        camera = model.adapter(method, threshold=threshold)
        expected.append(model.task)
        for scene, (x, y, width, height) in parts:
            result = camera(scene[y : y + height, x : x + width], with_frozen=True)
            expected.append(as_printed(result))

    printed = run_batches(folder, program, batches)
    for number, (line, wanted) in enumerate(zip(printed, expected, strict=True)):
        assert line == wanted, f"line {number}:\n{line!s:.2000}\n{wanted!s:.2000}"
    assert printed[::5] == ["detect", "detect", "multilabel", "raw"]
    first, cropped, empty = printed[1:4]
    assert first["labels"] == ["red", "green"] and empty["answered"] and not empty["boxes"]
    boxes = np.array([drawn["red"], drawn["green"]])
    np.testing.assert_allclose(first["boxes"], boxes, atol=2.5)
    np.testing.assert_allclose(cropped["boxes"], boxes - [5, 11, 5, 11], atol=2.5)
    assert printed[-1]["adapted"] and not printed[-1]["frozen"]["adapted"]
    assert [output[2] for output in printed[-1]["outputs"]] == ["float32", "int64"]


def ffmpeg_converts(pixels, size, source, target, options):
    """With FFmpeg's own scale filter, which PyAV brings."""
    given = {"video_size": "{}x{}".format(*size), "pixel_format": source}
    with av.open(io.BytesIO(pixels), format="rawvideo", options=given) as video:
        graph = av.filter.Graph()
        steps = graph.add("scale", options), graph.add("format", target), graph.add("buffersink")
        graph.link_nodes(graph.add_buffer(video.streams.video[0]), *steps).configure()
        graph.push(next(video.decode()))
        return graph.pull().to_ndarray().tobytes()


def echo_bundle(folder, width, height):
    """Its output is its input, as RGB from 0 to 1."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[1,3,{height},{width}] image) => (echo)
        <float[3] ones = {{1, 1, 1}}, float[3] zeros = {{0, 0, 0}}>
        {{ echo = BatchNormalization(image, ones, zeros, zeros, ones) }}"""
    )
    onnx.save(model, source := folder / f"echo{width}.onnx")
    options = {"task": "raw", "mean": [0], "std": [1], "fit": "stretch"}
    return export(source, source.with_suffix(".tta"), **options)


def pixels_match_ffmpeg(folder, program):
    """Within 2 grey levels, whole and in crops. FFmpeg is told to repeat each U and V as we do,
    so that colour edges can be compared too.
    """
    size = width, height = 48, 32
    random = np.random.default_rng(0)
    cells = np.vstack([random.integers(0, 256, (88, 3)), [*itertools.product((0, 255), repeat=3)]])
    picture = cells.reshape(8, 12, 3).repeat(4, 0).repeat(4, 1)
    picture = (picture + random.integers(-9, 10, picture.shape)).clip(0, 255).astype(np.uint8)

    frames = []
    for order, name in enumerate(ORDERS):
        for colours in range(len(COLOURS) if name in ("nv12", "yuyv422") else 1):
            matrix, span = COLOURS[colours] or ("bt601", "pc" if order < 3 else "tv")
            exactly = "flags=neighbor+accurate_rnd+full_chroma_int"
            encoded = f"{exactly}:out_color_matrix={matrix}:out_range={span}"
            pixels = ffmpeg_converts(picture.tobytes(), size, "rgb24", name, encoded)
            decoded = f"{exactly}:in_color_matrix={matrix}:in_range={span}"
            rgb = ffmpeg_converts(pixels, size, name, "rgb24", decoded)
            frames.append((pixels, order, colours, np.frombuffer(rgb, np.uint8)))

    batches, expected = [], []
    for across, down in size, (width - 3, height - 3), (width - 2, height - 2):
        corners = itertools.product(range(width - across + 1), range(height - down + 1))
        crops = []
        for (x, y), (pixels, order, colours, rgb) in itertools.product(corners, frames):
            crops.append((pixels, *size, order, colours, x, y, across, down))
            wanted = rgb.reshape(height, width, 3)[y : y + down, x : x + across]
            expected.append((wanted, f"{ORDERS[order]} in {COLOURS[colours]} at {x},{y}"))
        batches.append((echo_bundle(folder, across, down), "frozen", None, crops))
    results = [line for line in run_batches(folder, program, batches) if line != "raw"]
    worst = 0
    for result, (wanted, what) in zip(results, expected, strict=True):
        [[_, shape, dtype, data]] = result["outputs"]
        echo = np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)[0].transpose(1, 2, 0)
        worst = max(worst, np.abs(np.rint(255 * echo) - wanted).max())
        assert worst <= 2, f"{what} is {worst:g} levels from FFmpeg's"
    print(f"{len(results)} pictures, at most {worst:g} from FFmpeg's")


def write_clip(path, frames):
    size = frames[0].shape[1::-1]
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, size)  # lossless
    for frame in frames:
        video.write(frame)
    video.release()
    return path


def example_host(folder, program):
    frames = hazy_frames(60)
    clip, state = write_clip(folder / "clip.mkv", frames), folder / "camera.state"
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

    scenes = [detectors.scene({"red": (10, 20, 50, 60), "blue": (90, 9, 150, 70)})]
    clip = write_clip(folder / "boxes.mkv", [*scenes, detectors.scene({})])
    found = r"0\.90 red \[\d+ \d+ \d+ \d+\], 0\.70 blue \[\d+ \d+ \d+ \d+\]"
    printed = run(program, detectors.bundle("yolox"), clip).stdout
    assert re.fullmatch(f"0\t{found}\tfrozen: {found}\n1\tnothing\tfrozen: nothing\n", printed)
    numbers = np.array(re.findall(r"\[(\d+) (\d+) (\d+) (\d+)\]", printed), int)
    np.testing.assert_allclose(numbers, [(10, 20, 50, 60), (90, 9, 150, 70)] * 2, atol=3)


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
    known = same_as_python, every_task, pixels_match_ffmpeg, example_host, installed_library
    cases = {case.__name__: case for case in known}
    with tempfile.TemporaryDirectory() as scratch:
        cases[sys.argv[1]](Path(scratch), *sys.argv[2:])
