"""Read an image file, for the examples."""

from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image, ImageOps


class InputError(Exception):
    """A file that the user named cannot be used."""


def sample_photograph() -> Path:
    """The portrait of Grace Hopper that matplotlib ships."""
    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_image(path: Path) -> np.ndarray:
    """Return upright RGB of shape ``(3, height, width)``, as float32 from 0 to 1."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error

    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these at 255
        grey = np.asarray(image, "float32")
        if not np.isfinite(grey).all():
            raise InputError(f"{path} holds pixels that are not finite")
        low, high = min(grey.min(), 0), max(grey.max(), 1)
        return np.stack([(grey - low) / (high - low)] * 3)
    white = Image.new("RGBA", image.size, "white")
    pixels = np.asarray(Image.alpha_composite(white, image.convert("RGBA")), "float32")
    pixels /= 255
    return pixels[..., :3].transpose(2, 0, 1)
