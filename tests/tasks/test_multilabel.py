"""Independent labels give their source's sigmoids, however the head is written."""

import numpy as np
import pytest

import edge_tta
from detectors import bundle, scene
from edge_tta import EdgeTTAError
from support import export_module, frames, pytorch, tensor_of


def ending_in(net, last):
    class Ended(pytorch().nn.Sequential):
        def forward(self, x):
            return last(super().forward(x))

    return Ended(net).eval()


@pytest.mark.parametrize(
    ("last", "labels"),
    [
        (lambda z: z, 10),
        (lambda z: z.sigmoid()[0], 10),
        (lambda z: pytorch().cat([z[:, :4].sigmoid(), z[:, 4:].sigmoid()], 1), 10),
        (lambda z: z[:, :1].sigmoid(), 1),
    ],
    ids=["logits", "sigmoid", "two heads", "one label"],
)
def test_frozen_scores_are_the_sources_sigmoids(last, labels, batch_net, tmp_path):
    made = export_module(ending_in(batch_net, last), tmp_path / "m.tta", task="multilabel")
    camera, counts = edge_tta.load(made, "cpu", threads=1).adapter("frozen", threshold=0.7), set()
    for frame in frames(8):
        result, logits = camera(frame), batch_net(tensor_of(frame))[0, :labels].detach()
        np.testing.assert_allclose(result.logits, logits, atol=1e-4)
        np.testing.assert_allclose(result.probabilities, sigmoids := logits.sigmoid(), atol=1e-5)
        present = [index for index in sigmoids.argsort(descending=True) if sigmoids[index] >= 0.7]
        assert result.indices.tolist() == present
        np.testing.assert_array_equal(result.scores, result.probabilities[result.indices])
        counts.add(len(present))
    assert len(counts) > 1


@pytest.mark.parametrize("last", [lambda z: z.softmax(1), lambda z: 100 * z.sigmoid()])
def test_scores_that_are_neither_logits_nor_sigmoids_are_refused(last, batch_net, tmp_path):
    with pytest.raises(EdgeTTAError, match="not independent labels"):
        export_module(ending_in(batch_net, last), tmp_path / "m.tta", task="multilabel")


def test_a_frame_has_any_number_of_labels():
    camera = edge_tta.load(bundle("multilabel"), "cpu", threads=1).adapter("frozen")
    assert camera(scene({"red": (0, 0, 40, 40), "blue": (50, 50, 90, 90)})).labels == (
        "red",
        "blue",
    )
    nothing = camera(scene({}))
    assert (nothing.labels, nothing.index, nothing.answered) == ((), -1, True)
