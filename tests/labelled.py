"""Labelled images for the tests of eval."""

import json

import numpy as np

from detectors import LABELS
from support import write_images

CATEGORY_IDS = {"blue": 7, "red": 90, "green": 0}  # in no order, and with gaps


def write_labelled(root, model, pictures):
    """Labelled by the frozen model, which is therefore always right on clean frames."""
    root.mkdir(parents=True, exist_ok=True)
    frozen = model.adapter("frozen")
    for number, picture in enumerate(pictures):
        write_images(root / str(frozen(picture).index), [picture], f"{number}.png")
    return root


def write_boxes(root, scenes):
    """Of `detectors.scenes`: images/, coco.json, YOLO's labels/ and data.yaml, and tags.csv."""
    (root / "labels").mkdir(parents=True)
    write_images(root / "images", [frame for frame, _ in scenes])
    names = LABELS[::-1]
    (root / "data.yaml").write_text(f"nc: 3\nnames: [{', '.join(names)}]\n")
    images, annotations, tags = [], [], ["file,labels"]
    for number, (frame, boxes) in enumerate(scenes):
        height, width = frame.shape[:2]
        images.append(
            {"id": number, "file_name": f"{number}.png", "width": width, "height": height}
        )
        tags.append(f"images/{number}.png,{';'.join(boxes)}")
        lines = []
        for label, (x1, y1, x2, y2) in boxes.items():
            ids = {"id": len(annotations) + 1, "image_id": number}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            annotations.append(ids | shape | {"category_id": CATEGORY_IDS[label], "iscrowd": 0})
            box = np.divide([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [width, height] * 2)
            lines.append(" ".join(map(str, [names.index(label), *box.tolist()])) + "\n")
        (root / "labels" / f"{number}.txt").write_text("".join(lines))
    categories = [{"id": number, "name": name} for name, number in CATEGORY_IDS.items()]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "coco.json").write_text(json.dumps(coco))
    (root / "tags.csv").write_text("\n".join(tags) + "\n")
    return root
