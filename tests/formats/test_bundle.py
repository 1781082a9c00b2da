"""Opening bundles, whole and damaged."""

import json
import shutil

import numpy as np
import pytest

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.formats.bundle import write_manifest
from support import export_module, frames


@pytest.fixture
def bundle(batch_bundle, tmp_path):
    return shutil.copytree(batch_bundle, tmp_path / "moved ünd renamed")


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    del manifest["checksum"]
    change(manifest)
    write_manifest(bundle, manifest)


def test_a_moved_bundle_with_unknown_keys_works(bundle, batch_model, monkeypatch):
    edit_manifest(bundle, lambda manifest: manifest.update(later="addition"))
    edit_manifest(bundle, lambda manifest: manifest["sites"][0].update(later="addition"))
    other = {"name": "other", "role": "logits", "dtype": "float32", "shape": [10]}
    later = {"file": "forward.onnx", "weights": None, "inputs": [], "outputs": [other]}
    edit_manifest(bundle, lambda manifest: manifest["graphs"].update(later=later))
    monkeypatch.chdir(bundle.parent)
    moved = edge_tta.load(bundle.name)
    monkeypatch.chdir(bundle)  # graphs load on first use, so the path must not stay relative
    answers = (model.adapter("tent")(frames(1)[0]).logits for model in (moved, batch_model))
    np.testing.assert_array_equal(*answers)


def test_what_is_no_bundle_is_refused(bundle, tmp_path):
    with pytest.raises(EdgeTTAError, match="does not exist"):
        edge_tta.load(tmp_path / "absent")
    for path in (tmp_path, bundle / "forward.onnx"):
        with pytest.raises(EdgeTTAError, match="is not a bundle"):
            edge_tta.load(path)


@pytest.mark.parametrize("name", ["arrays.safetensors", "forward.onnx", "backward.onnx"])
def test_a_damaged_or_missing_file_is_named(name, bundle):
    data = bytearray((bundle / name).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle / name).write_bytes(data)
    with pytest.raises(EdgeTTAError, match=f"{name} fails its checksum"):
        edge_tta.load(bundle)
    (bundle / name).unlink()
    with pytest.raises(EdgeTTAError, match=f"{name} is missing"):
        edge_tta.load(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=99), "Upgrade edge-tta"),
        (lambda manifest: manifest.pop("sites"), "damaged"),
        (lambda manifest: manifest.update(graphs=[]), "damaged"),
        (lambda manifest: manifest["graphs"]["forward"].update(file="../x"), "outside its folder"),
    ],
)
def test_a_bad_manifest_is_refused(change, message, bundle):
    edit_manifest(bundle, change)
    with pytest.raises(EdgeTTAError, match=message):
        edge_tta.load(bundle)


def test_a_loaded_model_never_mixes_in_graphs_of_a_later_export(bundle, group_net):
    model = edge_tta.load(bundle)
    export_module(group_net, bundle)
    with pytest.raises(EdgeTTAError, match="changed since it was loaded"):
        model.adapter("tent")
