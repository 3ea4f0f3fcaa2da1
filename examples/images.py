"""Read an image file, and check where one is to be written, for the examples."""

import os
import struct
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import ExifTags, Image


# What turns an image upright, for each EXIF orientation
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class InputError(Exception):
    """A file that the user named cannot be used."""


def sample_photograph() -> Path:
    """The portrait of Grace Hopper that matplotlib ships."""
    return Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def open_upright(path: Path) -> Image.Image:
    # ImageOps.exif_transpose also rewrites the other tags, and fails on a malformed one
    try:
        with Image.open(path) as image:
            image.load()
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            if orientation in UPRIGHT:
                return image.transpose(UPRIGHT[orientation])
            return image.copy()
    except (
        OSError,
        ValueError,
        SyntaxError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error


def read_rgb(path: Path) -> np.ndarray:
    """Return upright ``(height, width, 3)``: uint8, or 0 to 1 if the file is deeper."""
    image = open_upright(path)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these at 255
        grey = np.asarray(image, "float32")
        if not np.isfinite(grey).all():
            raise InputError(f"{path} holds pixels that are not finite")
        low, high = min(grey.min(), 0), max(grey.max(), 1)
        return np.stack([(grey - low) / (high - low)] * 3, axis=-1)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def read_pixels(path: Path) -> np.ndarray:
    """Return upright RGB as Pillow lays it out: uint8 of shape ``(height, width, 3)``."""
    rgb = read_rgb(path)
    return rgb if rgb.dtype == "uint8" else (rgb * 255).round().astype("uint8")


def read_image(path: Path) -> np.ndarray:
    """Return upright RGB of shape ``(3, height, width)``, as float32 from 0 to 1."""
    rgb = read_rgb(path).transpose(2, 0, 1)
    return rgb / np.float32(255) if rgb.dtype == "uint8" else rgb


def prepare_output(path: Path) -> None:
    """Make the file's folder, and refuse now what would fail after all the work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = os.path.lexists(path)
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error}") from error


def save_blank(file: BytesIO, suffix: str) -> None:
    Image.new("RGB", (16, 16)).save(file, Image.registered_extensions()[suffix])


def prepare_picture(
    path: Path, trial: Callable[[BytesIO, str], None] = save_blank
) -> None:
    """As `prepare_output`, after a trial in memory of the format that its suffix names."""
    try:
        trial(BytesIO(), path.suffix.lower())
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot write {path}: pictures cannot be saved with the suffix "
            f"{path.suffix!r}. Use .png or .jpg."
        ) from error
    prepare_output(path)
