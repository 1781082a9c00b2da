"""Makes models with 2, 6 and 10 classes, and their label files, for `edge-tta eval`.

    python benchmarks/few_classes.py TRAINING_IMAGES IMAGENET_VAL CLASSES OUT

It groups ImageNet's classes, and fits a new head on microsoft/resnet-18 for each grouping. Training
images are named by WordNet id, IMAGENET_VAL has a folder for each id, and line i of CLASSES starts
with the id of class i.
"""

import argparse
import csv
import dataclasses
import re
from pathlib import Path

import torch
import transformers

from edge_tta.export import export
from edge_tta.export.settings import IMAGENET
from edge_tta.sources import image_files, read_image
from heads import fit_head

VEHICLES = (
    "403-405 407-408 436 444 466 468 472 484 510-511 547 554-555 561 565 569 573 575-576 586 595 "
    "603 609 612 625 627-628 654 656 661 665 670-671 675 690 694 705 717 724 734 751 757 779-780 "
    "802-803 814 817 820 829 833 847 864 866-867 870-871 874 880 895 914"
)
SIX = {
    "thing": "0-999",
    "other animal": "0-397",
    "bird": "7-24 80-100 127-146",
    "dog": "151-268",
    "other mammal": "101-106 147-150 269-299 330-388",
    "food or plant": "924-969 984-998",
}
# A later group takes its classes from the earlier ones.
GROUPINGS = [
    {"thing": "0-999", "animal": "0-397"},
    SIX,
    {**SIX, "reptile": "25-68", "bug": "69-79 300-326", "vehicle": VEHICLES, "land": "970-980"},
]


def group_of_each_class(grouping: dict[str, str]) -> torch.Tensor:
    groups = torch.zeros(1000, dtype=torch.long)
    for group, ranges in enumerate(grouping.values()):
        for first, last in re.findall(r"(\d+)-?(\d*)", ranges):
            groups[int(first) : int(last or first) + 1] = group
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("training", "validation", "classes", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    lines = args.classes.read_text(encoding="utf-8").splitlines()
    index_of = {line.split()[0]: index for index, line in enumerate(lines)}

    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-18").eval()
    model.classifier[1] = torch.nn.Identity()
    pixels, files = dataclasses.replace(IMAGENET, crop=0.875), image_files(args.training)
    with torch.no_grad():
        inputs = (pixels.normalise(pixels.fit(read_image(file))) for file in files)
        features = torch.cat([model(torch.from_numpy(image)).logits for image in inputs])
    classes = [index_of[file.name[:9]] for file in files]

    args.out.mkdir(parents=True, exist_ok=True)
    for grouping in GROUPINGS:
        groups, names = group_of_each_class(grouping), list(grouping)
        model.classifier[1] = fit_head(features, groups[classes])
        export(
            model.eval(), args.out / f"{len(names)}.tta", preset="imagenet", crop=1, labels=names
        )
        with (args.out / f"{len(names)}.csv").open("w", newline="", encoding="utf-8") as table:
            files = image_files(args.validation.resolve())
            rows = [(file, names[groups[index_of[file.parent.name]]]) for file in files]
            csv.writer(table).writerows([("file", "label"), *rows])


if __name__ == "__main__":
    main()
