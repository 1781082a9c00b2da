"""Seeded damage to bundles and states: always one clear error, and nothing else."""

import json
import os
import random
import shutil

import pytest

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.formats import state
from edge_tta.formats.bundle import write_manifest
from support import assert_same_state, frames, learned_state


def mutants(data, count, focus):
    """Half of the damage falls in the first `focus` bytes, where the structure is."""
    choose = random.Random(0)
    for _ in range(count):
        at = choose.randrange(min(choose.choice([focus, len(data)]), len(data)))
        length = choose.choice([1, 8, 200])
        mutant = choose.choice(
            [
                data[:at] + bytes([data[at] ^ 1 << choose.randrange(8)]) + data[at + 1 :],
                data[:at] + choose.randbytes(length) + data[at + length :],
                data[:at]
                + choose.choice(b"\0\xff9[").to_bytes(1, "big") * length
                + data[at + length :],
                data[:at] + data[at + length :],
                data[:at] + data[at : at + length] + data[at:],
                data[:at],
                data + choose.randbytes(length),
            ]
        )
        if mutant != data:
            yield mutant


def says_the_same(first, second):
    try:
        return json.loads(first) == json.loads(second)
    except (ValueError, RecursionError):
        return False


@pytest.mark.parametrize("method", ["auto", "sar"])
def test_every_mutant_of_a_state_is_refused_and_changes_nothing(method, batch_model, tmp_path):
    camera, path = batch_model.adapter(method), tmp_path / "state"
    for frame in frames(10):
        camera(frame)
    camera.save(path)
    camera(frames(1, seed=1)[0])
    whole, before = path.read_bytes(), learned_state(camera)
    nested = (10**5).to_bytes(8, "little") + b"[" * 10**5
    for mutant in [*mutants(whole, 500, focus=300), nested]:
        path.write_bytes(mutant)
        with pytest.raises(EdgeTTAError, match=r"Restore a copy|Upgrade edge-tta"):
            camera.load(path)
    assert_same_state(learned_state(camera), before)


def test_every_mutant_of_a_bundles_file_is_refused(batch_bundle, tmp_path):
    bundle = shutil.copytree(batch_bundle, tmp_path / "bundle")
    for path in bundle.iterdir():
        whole = path.read_bytes()
        for mutant in [*mutants(whole, 300 if path.suffix == ".json" else 40, 100), b"[" * 10**5]:
            path.write_bytes(mutant)
            if not says_the_same(mutant, whole):  # as when only its indentation changed
                with pytest.raises(EdgeTTAError, match=r"export|Upgrade edge-tta"):
                    edge_tta.load(bundle, threads=1)
        path.write_bytes(whole)


def test_a_manifest_that_a_script_spoiled_and_signed_never_crashes(batch_bundle, tmp_path):
    bundle, choose = shutil.copytree(batch_bundle, tmp_path / "bundle"), random.Random(0)
    whole, refused = (bundle / "manifest.json").read_text(), 0
    for _ in range(250):
        manifest = json.loads(whole)
        del manifest["checksum"]
        node = manifest
        while (
            isinstance(node, dict | list) and node and (node is manifest or choose.random() < 0.9)
        ):
            parent = node
            key = choose.choice(list(node) if isinstance(node, dict) else range(len(node)))
            node = node[key]
        parent[key] = choose.choice([None, -1, 0, 1, 10**12, 0.5, "", "x", [], [[]], {}])
        write_manifest(bundle, manifest)
        try:
            result = edge_tta.load(bundle, threads=1).adapter("sar", window=1)(frames(1)[0])
            assert isinstance(result.label, str)
        except EdgeTTAError:
            refused += 1
    assert refused > 80  # the rest hit names and other fields that nothing depends on


def test_what_could_hang_or_fill_memory_is_not_read(batch_bundle, batch_model, tmp_path):
    bundle = shutil.copytree(batch_bundle, tmp_path / "bundle")
    for path, load in [
        (bundle / "forward.onnx", lambda: edge_tta.load(bundle)),
        (bundle / "manifest.json", lambda: edge_tta.load(bundle)),
        (tmp_path / "state", lambda: batch_model.adapter().load(tmp_path / "state")),
    ]:
        with path.open("ab") as file:
            file.truncate(1 << 40)  # sparse
        with pytest.raises(EdgeTTAError):
            load()
        path.unlink()
        os.mkfifo(path)
        with pytest.raises(EdgeTTAError):
            load()
        path.unlink()


def test_a_state_past_the_limit_is_not_written(batch_model, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MAX_MEGABYTES", 0)
    with pytest.raises(EdgeTTAError, match="Use a shorter window"):
        batch_model.adapter().save(tmp_path / "state")
    assert not list(tmp_path.iterdir())
