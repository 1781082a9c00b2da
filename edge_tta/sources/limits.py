"""The largest picture that any source may give."""

from edge_tta.errors import EdgeTTAError

MAX_MEGAPIXELS = 65


def check_pixels(pixels: float, name: str) -> None:
    if pixels > MAX_MEGAPIXELS * 1_000_000:
        raise too_large(name)


def too_large(name: str) -> EdgeTTAError:
    return EdgeTTAError(
        f"{name} is larger than the limit of {MAX_MEGAPIXELS} megapixels. Scale it down first."
    )
