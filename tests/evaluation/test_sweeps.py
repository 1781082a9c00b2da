"""A grid of methods and streams, in this process, in others, and on Ray."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
import safetensors.numpy

import ray_head
from edge_tta import EdgeTTAError
from edge_tta.evaluation.data import images
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import image_trials
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.runs import Method
from edge_tta.evaluation.study import RUNS, Study
from edge_tta.evaluation.sweep import Workers
from edge_tta.formats import durable
from edge_tta.formats.bundle import Bundle
from labelled import write_labelled
from support import cli, frames, imported_packages

GRID = (
    *("--method", "tent:window=4,lr=0.01", "--method", "eta:window=1"),
    *("--stream", "shuffled,held,ccc-hard:5", "--shift", "fog", "--frames", "150", "--json"),
)


@pytest.fixture(scope="module", autouse=True)
def without_plots(tmp_path_factory):
    """Drawing them would take longer than the sweeps do."""
    shadow = tmp_path_factory.mktemp("shadow")
    (shadow / "matplotlib.py").write_text("raise ImportError('hidden')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(shadow), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def folder(batch_model, tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("labelled"), batch_model, frames(60))


@pytest.fixture(scope="module")
def expected(batch_bundle, folder, tmp_path_factory):
    done = cli(
        "eval", batch_bundle, folder, *GRID, "--threads", 1, "-o", tmp_path_factory.mktemp("a")
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert len({each["adapted"]["accuracy"] for each in results["results"]}) > 3
    return results


def finished(output):
    pages = (output / RUNS).glob("*.safetensors")
    whole = (p for p in pages if safetensors.numpy.load(p.read_bytes())["done"] == 150)
    return {page: page.stat().st_mtime_ns for page in whole}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_free(lock):
    try:
        with durable.sole_writer(lock.with_name(lock.name.split(".")[1])):
            return True
    except EdgeTTAError:
        return False


def kill_and_carry_on(bundle, folder, output, *flags, **options):
    arguments = [str(each) for each in ("eval", bundle, folder.name, *GRID, *flags, "-o", output)]
    options["cwd"] = folder.parent  # a cluster's workers start somewhere else
    with subprocess.Popen([sys.executable, "-m", "edge_tta", *arguments], **options) as sweep:
        wait_until(lambda: finished(output) or sweep.poll() is not None)
        sweep.kill()
    wait_until(lambda: all(map(is_free, (output / RUNS).glob(".*-lock"))))
    kept = finished(output)
    assert 0 < len(kept) < 6
    done = cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    assert kept.items() < finished(output).items()
    return json.loads(done.stdout)


def test_processes_give_the_same_numbers_after_a_kill(batch_bundle, folder, expected, tmp_path):
    assert kill_and_carry_on(batch_bundle, folder, tmp_path, "--threads", 2) == expected


def test_ray_gives_the_same_numbers_after_a_kill(batch_bundle, folder, expected, tmp_path):
    environment = {**os.environ, **ray_head.ENVIRONMENT}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Not in tmp_path, which is too long for a socket's name.
    with (
        tempfile.TemporaryDirectory() as short,
        subprocess.Popen([sys.executable, ray_head.__file__, short], **pipes) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        flags = "--ray", address, "--jobs", 1
        results = kill_and_carry_on(batch_bundle, folder, tmp_path, *flags, env=environment)
        assert results == expected


def test_a_cluster_that_is_not_there_is_one_error(batch_bundle, folder, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        environment = {**os.environ, **ray_head.ENVIRONMENT}
        done = cli("eval", batch_bundle, folder, "--ray", address, "-o", tmp_path, env=environment)
    assert done.returncode == 2 and f"Cannot reach a Ray cluster at {address}" in done.stderr


@pytest.fixture
def run(batch_bundle, folder, tmp_path):
    bundle = Bundle.read(batch_bundle)
    samples = images.from_folder(folder, Classes(bundle.manifest.labels))
    renderer = Renderer(bundle.manifest.preprocessing)
    trials = list(image_trials("shuffled", samples, [Damage("fog", 3)], renderer, None, 1))

    def run(*texts, **workers):
        study = Study(bundle, tmp_path, Workers(**workers))
        return study.run(trials, [Method.parse(text) for text in texts], lambda *_: None)

    return run


def test_a_run_that_kept_no_frozen_answers_is_reused_alone(run):
    _, eta, again = run("tent", "eta:window=2,lr=0.01", "eta:lr=0.01,window=2", threads=1)
    assert run("eta:window=2,lr=0.01") == [eta] and again.adapted == eta.adapted != eta.frozen


def test_a_worker_that_is_killed_is_one_error(batch_bundle, tmp_path):
    bundle, parent = Bundle.read(batch_bundle), os.getpid()

    def dying(start):
        assert os.getpid() != parent
        os.kill(os.getpid(), signal.SIGKILL)

    trial = Trial("shuffled", "clean", np.zeros(3, int), np.arange(3), dying, "dying")
    methods = [Method.parse(name) for name in ("frozen", "stats")]
    with pytest.raises(EdgeTTAError, match="fewer --jobs"):
        Study(bundle, tmp_path, Workers("cpu", jobs=2)).run([trial], methods, lambda *_: None)


def test_without_joblib_cells_run_in_turn_unless_jobs_are_asked_for(run, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "joblib", None)
    with pytest.raises(EdgeTTAError, match="'sweeps' extra"):
        run("stats", "tent", jobs=2)
    with caplog.at_level("INFO", "edge_tta"):
        assert len(run("stats", "tent", threads=2)) == 2
    assert "in turn" in caplog.text


def test_a_camera_loads_neither_joblib_nor_ray(batch_bundle, folder):
    done = cli("run", batch_bundle, folder, "--max-frames", 2, python=("-X", "importtime"))
    packages = imported_packages(done.stderr)
    assert done.returncode == 0 and "numpy" in packages and not packages & {"joblib", "ray"}
