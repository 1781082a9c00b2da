"""ImageNet-C as it was released: CORRUPTION/SEVERITY/CLASS/IMAGE, already damaged and cropped."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_tta.errors import EdgeTTAError
from edge_tta.preprocessing import Preprocessing
from edge_tta.shifts import IMAGENET_C

from . import images
from .classes import Classes
from .render import Damage, FrameSpec, Renderer
from .trial import stamp

FOLDER_NAMES = {"elastic": "elastic_transform", "jpeg": "jpeg_compression"}
# Its four archives are often unpacked into a folder each.
ARCHIVES = ("", "noise", "blur", "weather", "digital")


class ImageNetC:
    """Stands in for a renderer: it shows the released file where that would add the damage."""

    def __init__(self, root: Path, sets: dict[Damage, Path], preprocessing: Preprocessing) -> None:
        self._root, self._sets = root, dict(sets)
        worst = max(damage.severity for damage in sets)
        self.damages = [damage for damage in sets if damage.severity == worst]
        self._first = sets[self.damages[0]]
        self._cropping = Renderer(preprocessing)
        self._whole = Renderer(dataclasses.replace(preprocessing, crop=1.0))
        self._sets[Damage()] = root / "clean"
        self.recipe = repr(("imagenet-c", str(root), stamp(self._first)))

    @classmethod
    def find(cls, root: Path, preprocessing: Preprocessing) -> ImageNetC | None:
        places = (
            (Damage(shift, float(severity)), root / archive / name / str(severity))
            for shift, name in ((shift, FOLDER_NAMES.get(shift, shift)) for shift in IMAGENET_C)
            for archive in ARCHIVES
            for severity in range(1, 6)
        )
        # A user's class may be called snow, and have numbered sub-folders of images.
        sets = {damage: path.absolute() for damage, path in places if _holds_classes(path)}
        return cls(root.absolute(), sets, preprocessing) if sets else None

    def samples(self, classes: Classes, named: bool) -> list[images.Sample]:
        """ImageNet's classes are numbered in the order of their WordNet ids."""
        ids = sorted(p.name for p in self._first.iterdir() if re.fullmatch(r"n\d{8}", p.name))
        if not named and len(ids) == len(classes.labels) == 1000:
            classes = Classes(ids)
        return images.from_folder(self._first, classes)

    def check(self, specs: Sequence[FrameSpec]) -> None:
        for damage in dict.fromkeys(spec.damage for spec in specs):
            if not damage.severity and not self._sets[damage].is_dir():
                raise EdgeTTAError(
                    f"This stream needs clean images, which ImageNet-C lacks. Link the validation "
                    f"set, with a sub-folder for each class, as {self._sets[damage]}."
                )
            if damage.severity and damage not in self._sets:
                raise EdgeTTAError(
                    f"{self._root} has no files for {damage}. Choose a shift and a whole severity "
                    "that it has, or give clean images to have the damage made."
                )
        for spec in specs:
            if not (file := self._file(spec)).is_file():
                raise EdgeTTAError(f"{file} is missing. Unpack that set again.")

    def render(self, spec: FrameSpec) -> np.ndarray:
        renderer = self._whole if spec.damage.severity else self._cropping
        file = spec.file and self._file(spec)
        return renderer.render(spec._replace(file=file, take=0, damage=Damage()))

    def _file(self, spec: FrameSpec) -> Path:
        assert spec.file is not None
        folder = self._sets[spec.damage if spec.damage.severity else Damage()]
        return folder / spec.file.relative_to(self._first)


def _holds_classes(folder: Path) -> bool:
    return folder.is_dir() and any(path.is_dir() for path in folder.iterdir())
