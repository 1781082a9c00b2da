"""The named methods against recorded runs of their authors' code, fed one frame at a time."""

import json
import os

import numpy as np
import pytest

from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from gpus import NO_GPU, PAIRS, load_on
from support import DATA, RAW_PIXELS, assert_close_to_largest, needs_data, write_images

pytestmark = needs_data
TRACES = DATA / "traces"
WINDOW = 64
# Without a GPU a window takes seconds on these, so by default NumPy on the CPU learns the other
# windows, and hands its state over. ASR resets at the end of windows 3 and 12.
CHOSEN_WINDOWS = {
    "cpu-triton": {
        **dict.fromkeys(("tent", "eata", "sar"), (0, 3)),
        "eta_asr": (0, 3, 4, 12, 13),
    },
    "webgpu-numpy": {"eta_asr": (3, 4)},
}
BRIEF = NO_GPU and not os.environ.get("EDGE_TTA_ALL_TRACES")


@pytest.fixture(scope="module")
def stream():
    return {name: rgb[..., ::-1] for name, rgb in np.load(TRACES / "stream.npz").items()}


@pytest.fixture(scope="module")
def bundle(stream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    clean = write_images(folder / "clean", stream["clean"])
    source = TRACES / "model.onnx"
    return export(source, folder / "model.tta", calibrate=clean, all_layers=True, **RAW_PIXELS)


def test_calibration_reproduces_fisher(bundle):
    expected = np.load(TRACES / "eata.npz")["fisher"]
    assert_close_to_largest(Bundle.read(bundle).arrays["fisher"], expected, 1e-3)


@pytest.fixture(scope="module", params=["cpu-numpy", *PAIRS])
def model(request, bundle):
    return load_on(request.param, bundle)


@pytest.mark.parametrize("name", ["tent", "eta", "eata", "sar", "eta_asr"])
def test_method_reproduces_its_trace(name, model, bundle, stream, tmp_path, request):
    pair, chosen = request.node.callspec.params["model"], range(len(stream["frames"]) // WINDOW)
    if BRIEF and pair in CHOSEN_WINDOWS:
        chosen = CHOSEN_WINDOWS[pair].get(name)
    if not chosen:
        pytest.skip("slow; set EDGE_TTA_ALL_TRACES=1")
    trace = dict(np.load(TRACES / f"{name}.npz"))
    settings = json.loads((TRACES / "settings.json").read_text())["methods"][name]
    method, _, reset = name.partition("_")
    names = ["lr", "alpha0", "mu0", "lambda0", "r0", "lambda_r"] if reset else ["lr"]
    options = {key: settings[key] for key in names}
    camera = model.adapter(method, window=WINDOW, reset=reset or None, **options)
    np.testing.assert_array_equal(camera.parameters, trace["theta0"])

    stand_in, owner = load_on("cpu-numpy", bundle), model
    for window in range(max(chosen) + 1):
        start, last_owner, owner = window * WINDOW, owner, model if window in chosen else stand_in
        if window % 2 or owner is not last_owner:  # every other window starts from a loaded state
            camera.save(tmp_path / "state")
            camera = owner.adapter(method, window=WINDOW, reset=reset or None, **options)
            camera.load(tmp_path / "state")
        asr = camera.loop.method.asr
        before = camera.stats
        if asr:
            baseline = asr.baseline
            assert baseline == pytest.approx(trace["baseline"][window], abs=1e-3)
            if asr.folds:
                assert asr.weight == pytest.approx(trace["penalty_lambda"][window])
        for index in range(start, start + WINDOW):
            passes = camera.stats.backward_passes
            logits = camera(stream["frames"][index]).logits[trace["top5_index"][index]]
            np.testing.assert_allclose(logits, trace["top5_logit"][index], rtol=5e-4)
            if method != "sar":  # whose selection is known only when the window closes
                assert camera.stats.backward_passes - passes == trace["selected"][index]

        after, selected = camera.stats, trace["selected_count"][window]
        np.testing.assert_allclose(camera.parameters, trace["theta"][window], rtol=0, atol=2e-4)
        assert after.accepted_frames - before.accepted_frames == selected
        assert after.resets - before.resets == (window in trace["reset_windows"])
        if method == "sar":
            passes = after.backward_passes - before.backward_passes
            assert passes == trace["reliable_count"][window] + selected
            average = camera.loop.state()["recovery"]["average"]
            assert average == pytest.approx(trace["loss_average"][window], abs=1e-3)
        if asr:
            assert asr.concentration == pytest.approx(trace["concentration"][window], abs=1e-3)
            assert asr.weight == pytest.approx(50 * trace["inconsistency"][window] ** 2)
            for fraction in trace["reset_fractions"][trace["reset_windows"] == window]:
                assert 0.5 + 2 * (asr.concentration - baseline) == pytest.approx(fraction, abs=1e-3)
