"""Models by name: their preprocessing, their labels, and adapting them on real data."""

import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import PIL.Image
import pytest
import skimage.data
import timm
import torch
import torchvision
import transformers

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.export.read import hubs
from edge_tta.export.read.image_processors import measure_preprocessing
from edge_tta.formats.bundle import Bundle
from edge_tta.shifts import apply_shift
from support import (
    DATA,
    ROOT,
    assert_close_to_largest,
    cli,
    full_size,
    imported_packages,
    needs_data,
)

CAT = skimage.data.chelsea()
RESNETS = ["hf:microsoft/resnet-18", "timm:resnet18.a1_in1k"]


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("hubs"), {}

    def get(name):
        if name not in made:
            made[name] = export(name, folder / f"{len(made)}.tta")
        return made[name]

    yield get
    shutil.rmtree(folder)


def hubs_own_probabilities(name):
    hub, _, name = name.partition(":")
    photo = PIL.Image.fromarray(CAT)
    if hub == "timm":
        module = timm.create_model(name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
        return module(transform(photo)[None])[0].softmax(0).detach().numpy()
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt")
    module = transformers.AutoModelForImageClassification.from_pretrained(name)
    return module(**inputs).logits[0].softmax(0).detach().numpy()


@pytest.mark.pretrained
@pytest.mark.parametrize("name", RESNETS)
def test_a_bundle_answers_as_the_hubs_own_pipeline_does(name, bundle_of):
    result = edge_tta.load(bundle_of(name)).adapter("frozen")(CAT[..., ::-1])
    assert "cat" in result.label
    np.testing.assert_allclose(result.probabilities, hubs_own_probabilities(name), atol=0.05)


@needs_data
@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("hf:microsoft/resnet-18", 16),
        pytest.param("hf:google/vit-base-patch16-224", 4, marks=full_size),
    ],
)
def test_run_adapts_on_real_video_without_torch_or_onnx(name, count, bundle_of, tmp_path):
    video, state = DATA / "videos" / "car-detection.mp4", tmp_path / "state"
    flags = "--method", "tent", "--window", 4, "--max-frames", count, "--jsonl", "-", "--threads", 1
    done = cli("run", bundle_of(name), video, *flags, "--state", state, python=["-X", "importtime"])
    assert done.returncode == 0, done.stderr
    packages = imported_packages(done.stderr)
    assert "onnxruntime" in packages and not packages & {"torch", "onnx"}
    assert [json.loads(line)["frame"] for line in done.stdout.splitlines()] == list(range(count))
    camera = edge_tta.load(bundle_of(name)).adapter("tent")
    start = camera.parameters
    camera.load(state)
    assert camera.stats.updates == count // 4 and (camera.parameters != start).mean() > 0.9


@needs_data
@pytest.mark.pretrained
@pytest.mark.parametrize("name", RESNETS)
def test_auto_gains_on_pixelated_photographs(name, bundle_of):
    """A short form of the accuracy benchmark."""
    ids = [line.split()[0] for line in (DATA / "imagenet-classes.txt").read_text().splitlines()]
    random = np.random.default_rng(0)
    files = random.permutation(sorted((DATA / "imagenet-val").glob("*/*")))[:160]
    camera, right = edge_tta.load(bundle_of(name), threads=1).adapter(), []
    for file in files:
        frame = apply_shift(cv2.imread(str(file))[1:225, 1:225], "pixelate", 5, random)
        result = camera(frame, with_frozen=True)
        right.append(
            [each.index == ids.index(file.parent.name) for each in (result.frozen, result)]
        )
    frozen, adapted = np.mean(right, axis=0)
    assert adapted > frozen + 0.1


def test_torchvision_brings_its_preprocessing_and_labels(tmp_path, monkeypatch):
    """Its weight server may be out of reach, so random weights are put in its cache."""
    weights, module = torchvision.models.ResNet18_Weights.DEFAULT, torchvision.models.resnet18()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(module.state_dict(), cache / weights.url.rpartition("/")[2])
    bundle = export("torchvision:resnet18", tmp_path / "model.tta")
    result = edge_tta.load(bundle).adapter("frozen")(CAT[..., ::-1])
    expected = module.eval()(weights.transforms()(PIL.Image.fromarray(CAT))[None])[0]
    assert_close_to_largest(result.logits, expected.detach().numpy(), 0.03)
    manifest = Bundle.read(bundle).manifest
    assert (manifest.labels[0], manifest.preprocessing.crop) == ("tench", 0.875)


@pytest.mark.parametrize(
    ("problem", "message", "task"),
    [
        ("multi_label_classification", "multi-label", "multilabel"),
        ("regression", "regression", "raw"),
    ],
)
def test_a_model_whose_config_rules_out_a_softmax_gets_another_task(
    problem, message, task, tmp_path
):
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 3}
    config = transformers.ResNetConfig(problem_type=problem, **sizes)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "hf")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "hf"
    )
    module, extra = timm.create_model("test_resnet", num_classes=3), {"problem_type": problem}
    timm.models._hub.save_for_hf(module, tmp_path / "timm", extra, safe_serialization=True)
    for name in (f"hf:{tmp_path / 'hf'}", f"timm:local-dir:{tmp_path / 'timm'}"):
        with pytest.raises(EdgeTTAError, match=f"is a {message} model"):
            export(name, tmp_path / "model.tta", task="classify")
    assert edge_tta.load(export(f"hf:{tmp_path / 'hf'}", tmp_path / "model.tta")).task == task


def test_a_torchvision_segmenter_sees_the_whole_frame_as_raw(monkeypatch):
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: torch.nn.Identity())
    pixels = hubs.fetch("torchvision", "lraspp_mobilenet_v3_large", raw=True).preprocessing
    assert (pixels.size, pixels.stretch, pixels.crop) == ((520, 520), True, 1)
    with pytest.raises(EdgeTTAError, match="--task raw"):
        hubs.fetch("torchvision", "lraspp_mobilenet_v3_large")


def test_a_timm_model_that_pads_is_padded(tmp_path):
    module = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": "border"})
    timm.models._hub.save_for_hf(module, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    ours = hubs.fetch("timm", f"local-dir:{tmp_path}").preprocessing
    difference = (
        ours.normalise(ours.fit(CAT[..., ::-1])) - transform(PIL.Image.fromarray(CAT)).numpy()
    )
    assert np.abs(difference).mean() * ours.std[0] * 255 < 3  # grey levels


def test_an_unknown_name_is_refused(tmp_path):
    for name in ("timm:resnet0", "torchvision:resnet0"):
        with pytest.raises(EdgeTTAError, match=f"Cannot load {name}"):
            export(name, tmp_path / "model.tta")


@pytest.mark.parametrize(
    ("kind", "options", "crop"),
    [
        ("ViT", {}, 1),
        ("ConvNext", {}, 1),
        ("ConvNext", {"size": {"shortest_edge": 224}}, 0.875),
        ("DeiT", {}, 0.875),  # stretches, then crops
        ("Bit", {}, 1),
        ("MobileNetV2", {}, 0.875),
        ("PoolFormer", {}, 224 / 248),
        ("Levit", {}, 0.875),  # a crop that its settings don't show
        ("EfficientNet", {}, 1),  # normalises twice
        ("MobileViT", {"size": {"shortest_edge": 288}}, 256 / 288),  # takes BGR
    ],
)
def test_transformers_image_processors_are_measured(kind, options, crop):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**options)
    expected = processor(PIL.Image.fromarray(CAT), return_tensors="pt").pixel_values.numpy()
    preprocessing = measure_preprocessing(processor)
    actual = preprocessing.normalise(preprocessing.fit(CAT[..., ::-1]))
    assert preprocessing.crop == crop
    assert np.abs(actual - expected).mean() * preprocessing.std[0] * 255 < 3  # grey levels


def test_a_clone_does_not_hide_hugging_faces_kernels_package(tmp_path):
    (tmp_path / "kernels.py").write_text("owner = 'Hugging Face'")
    command = [sys.executable, "-c", "from kernels import owner; print(owner)"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, cwd=ROOT, env=environment) == b"Hugging Face\n"
