"""DETR from the hub, against the hub's own preprocessing and post-processing."""

import cv2
import numpy as np
import pytest

import edge_tta
from edge_tta.export import export
from support import DATA, frames, full_size, needs_data

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


def assert_same_boxes(bundle, name, frame, threshold):
    """The picture is fitted beforehand, so that the two libraries' filters don't differ."""
    model = edge_tta.load(bundle, "cpu", threads=1)
    result = model.adapter("frozen", threshold=threshold)(frame)
    picture = model.source.manifest.preprocessing.fit(frame)[..., ::-1].copy()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    module = transformers.AutoModelForObjectDetection.from_pretrained(name)
    with torch.no_grad():
        outputs = module(**processor(picture, do_resize=False, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, threshold, [frame.shape[:2]])
    order = theirs["scores"].argsort(descending=True)
    assert len(order) > 1
    assert [*result.labels] == [module.config.id2label[i] for i in theirs["labels"][order].tolist()]
    np.testing.assert_allclose(result.scores, theirs["scores"][order], atol=1e-3)
    inside = theirs["boxes"][order].numpy().clip(0, frame.shape[1::-1] * 2)
    np.testing.assert_allclose(result.boxes, inside, atol=0.1)
    return model


def test_a_small_detr_exports_by_name_with_sites_in_its_backbone(tmp_path):
    torch.manual_seed(0)
    stages = {"hidden_sizes": [8, 8], "depths": [1, 1], "out_features": ["stage2"]}
    backbone = transformers.ResNetConfig(embedding_size=8, layer_type="basic", **stages)
    widths = {"d_model": 16, "num_queries": 5, "num_labels": 3, "init_std": 0.3}
    for half in "encoder", "decoder":
        widths |= {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 16}
    module = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, **widths)
    )
    for name, values in module.named_buffers():  # of its frozen BatchNorm
        values += torch.rand_like(values) / 2 * ("normalization" in name)
    module.save_pretrained(tmp_path)
    transformers.DetrImageProcessor().save_pretrained(tmp_path)

    bundle = export(f"hf:{tmp_path}", tmp_path / "m.tta", size=(32, 48))
    model = assert_same_boxes(bundle, tmp_path, np.hstack(frames(2, side=50)), 0.01)
    kinds = [site.kind for site in model.source.manifest.sites]
    assert model.task == "detect" and kinds[:6] == ["folded"] * 6 and "layer" in kinds


@needs_data
@pytest.mark.pretrained
@full_size
def test_the_published_detr(tmp_path):
    bundle = export(
        f"hf:{(name := 'facebook/detr-resnet-50')}", tmp_path / "m.tta", size=(320, 416)
    )
    for photo in sorted((DATA / "coco" / "val").iterdir())[:3]:
        assert_same_boxes(bundle, name, cv2.imread(str(photo)), 0.05)
