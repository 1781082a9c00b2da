"""Every example in the docs and in `--help`, on tiny models and a few frames.

A block is exempt if the line before it is `<!-- not run: REASON -->`, or names the script that
runs it. `check` says which single commands can't be run here, and what is checked in their place.
"""

import re
import shlex
import shutil

import numpy as np
import onnx.helper
import pytest
import torch
import typer
from typer.testing import CliRunner

import detectors
import edge_tta
import manual
from edge_tta.cli.commands import app
from edge_tta.export import export
from labelled import write_boxes
from support import ROOT, frames, save_onnx, tiny_net, write_images, write_video

COMMANDS = typer.main.get_command(app).commands
CLIP = "street.mp4"
STAND_INS = {
    r"(hf|timm|torchvision):.*": "hub.onnx",
    r"rtsp://.*|.*appsink": CLIP,
}
# An option's value for the test, or None to leave it out. Other tests cover those in full.
SMALLER = {
    "--orders": "1",
    "--serve": "0",
    "--device": "cpu",
    "--target": None,
    "--memory": None,
}
ADDED = {"eval": ("--threads", "1", "--frames", "16"), "export": ("--size", "32")}


def write_classifier(path, classes, pixel_range=None):
    """Its input has no fixed size, so that any --size fits."""
    random, node = np.random.default_rng(0), onnx.helper.make_node
    shapes = {"filters": (4, 3, 3, 3), "head": (4, classes), "shift": 4, "mean": 4}
    constants = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    nodes = [
        node("Conv", ["x", "filters"], ["a"], strides=[8, 8]),
        node("BatchNormalization", ["a", "ones", "shift", "mean", "ones"], ["b"]),
        node("Relu", ["b"], ["c"]),
        node("GlobalAveragePool", ["c"], ["d"]),
        node("Flatten", ["d"], ["e"]),
        node("MatMul", ["e", "head"], ["y"]),
    ]
    save_onnx(path, nodes, {"x": [1, 3, "h", "w"]}, constants | {"ones": np.ones(4, "f4")})
    if pixel_range:  # it stands in for a model that says how to feed it
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"Image.NominalPixelRange": pixel_range})
        onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """What the examples take for granted."""
    home, pictures = tmp_path_factory.mktemp("user"), frames(16, side=32)
    write_classifier(home / "hub.onnx", 1000, "Normalized_0_1")
    export(
        write_classifier(home / "resnet18.onnx", 1000),
        home / "resnet18.tta",
        size=32,
        preset="imagenet",
    )
    shutil.copytree(home / "resnet18.tta", home / "resnet50.tta")
    (home / "val").mkdir()
    for number, picture in enumerate(pictures):
        write_images(home / "val" / str(150 + number), [picture])
    (home / "CLASSES").write_text("".join(f"{number}\n" for number in range(1000)))

    parts = ["good", "scratched"]
    export(
        write_classifier(home / "parts.onnx", 2),
        home / "parts.tta",
        size=32,
        labels=parts,
        preset="imagenet",
    )
    (home / "parts.txt").write_text("\n".join(parts))
    (home / "photos").mkdir()
    for number, part in enumerate(parts):
        write_images(home / "photos" / part, pictures[number::2])
    write_images(home / "clean_photos", pictures)
    (home / "labels.csv").write_text("file,label\nphotos/good/0.png,good\n")
    (home / "ranges.csv").write_text("start,end,label\n0,0.4,good\n0.4,0.8,scratched\n")

    detector = shutil.copytree(detectors.bundle("yolox"), home / "yolox.tta")
    detectors.model(detector.with_suffix(".onnx"), "yolox")
    (home / "objects.txt").write_text("\n".join(detectors.LABELS))
    write_boxes(home / "street", list(detectors.scenes(8)))
    boxes = ({"red": (left, 10, left + 20, 30)} for left in range(0, 80, 10))
    write_images(home / "good_frames", [detectors.scene(each) for each in boxes])
    for name in CLIP, "line3.mp4":
        write_video(home / "clip.avi", pictures).rename(home / name)
    return home


@pytest.fixture
def home(users_files, tmp_path, monkeypatch, capfd):
    """`run` writes to stdout's descriptor, which `capfd` gives it."""
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr("edge_tta.evaluation.study.Study.write_plots", lambda *_: None)  # slow


def scaled_down(name, arguments):
    words = iter(arguments)
    for word in words:
        if word in SMALLER:
            next(words)
            yield from (word, SMALLER[word]) if SMALLER[word] else ()
        elif word.startswith("--") or name not in ("export", "run"):
            yield word
        elif word == "0":  # a camera
            yield CLIP
        else:
            yield next((new for old, new in STAND_INS.items() if re.fullmatch(old, word)), word)
    if "--decoder" not in arguments:  # the detector has a size of its own
        yield from ADDED.get(name, ())


def run_command(name, *arguments):
    COMMANDS[name].make_context(name, list(arguments))  # as written, it must at least parse
    if name == "doctor":
        return  # it starts a process for each device; test_doctor.py runs it
    if name == "bake":
        edge_tta.load(arguments[0]).adapter("tent").save(arguments[1])
    assert not COMMANDS[name].main(list(scaled_down(name, arguments)), standalone_mode=False)


def check(words):
    match words:
        case ["edge-tta", *rest]:
            run_command(*rest)
        case ["make", target, *_]:  # these install packages, or are this suite
            assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        case ["pip", "install", package, *_]:  # it needs a network
            extras = re.fullmatch(r"\.(?:\[(.+)\])?", package)[1] or ""
            for extra in filter(None, extras.split(",")):
                assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
        case ["python3", "-m", "venv", *_] | [".", _]:
            pass  # only as a step before pip
        case _:
            pytest.fail(f"Teach this test to run {shlex.join(words)}, or mark its block.")


@pytest.mark.parametrize("block", manual.blocks(), ids=lambda block: block.place)
def test_an_example_works(block, home):
    if script := re.fullmatch(r"<!-- run by (\S+): (\w+) -->", block.comment):
        assert f"{block.place.partition(':')[0]} {script[2]})" in (ROOT / script[1]).read_text()
    elif re.fullmatch(r"<!-- not run: \w.+ -->", block.comment) or block.language == "mermaid":
        pass
    elif block.language == "python":
        exec(block.text, {"frame": frames(1)[0], "module": pooled_net()})
    else:
        assert block.language == "sh", "Tag the block sh or python, or mark it."
        for words in manual.commands(block.text):
            check(words)


def pooled_net():
    body = tiny_net("batch")[0][:3]
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(6, 2)
    return torch.nn.Sequential(body, *layers).eval()


def help_example(*command):
    """It must fit on one line, to be pasted."""
    shown = CliRunner().invoke(app, [*command, "--help"]).output
    return shlex.split(re.search(r"Example: (.+)\n\n", shown)[1])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_works(name, home):
    words = help_example(name)
    assert words[:2] == ["edge-tta", name]
    check(words)


def test_the_first_help_has_an_example():
    _, name, *arguments = help_example()
    COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in manual.links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in manual.anchors(target)), link


def test_the_readme_lists_every_page():
    readme, *pages = manual.PAGES
    table = readme.read_text(encoding="utf-8").partition("\n## Docs\n")[2]
    assert all(f"](docs/{page.name})" in table for page in pages)
