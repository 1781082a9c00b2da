"""Labelled image folders for the tests of eval."""

from support import write_images


def write_labelled(root, model, pictures):
    """Labelled by the frozen model, which is therefore always right on clean frames."""
    root.mkdir(parents=True, exist_ok=True)
    frozen = model.adapter("frozen")
    for number, picture in enumerate(pictures):
        write_images(root / str(frozen(picture).index), [picture], f"{number}.png")
    return root
