"""Image files as arrays of bytes, through the optional Pillow. Pixels are (height, width, channels), in BGR order."""

from __future__ import annotations

import contextlib
import io
from types import ModuleType

import numpy as np

from netbrew.ops.kit import Array, DataError, OperatorError

MOST_PIXELS = 1 << 26  # a file of a few bytes can claim any size

# Of Pillow's others, some start outside programs.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"
_LUMINANCE = 0.114, 0.587, 0.299
_ORIENTATION_TAG = 0x0112
# By EXIF's orientation: whether the axes swap, and then the steps through the rows and the columns.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class UndecodableImage(DataError):
    """A record is sound, but the image file in it isn't."""


def pillow() -> ModuleType:
    """`PIL.Image`, with its readers loaded."""
    try:
        from PIL import Image
    except ImportError:
        hint = 'In netbrew\'s checkout, run: pip install ".[image]"'
        raise OperatorError("decoding images needs the Pillow package", hint) from None
    Image.init()
    return Image


def decode(data: bytes, color: bool) -> Array:
    """The file's first frame, turned upright, with three channels or with one."""
    images = pillow()
    try:
        with images.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in images.OPEN]) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it claims {image.width} by {image.height} pixels, and the limit is {MOST_PIXELS:,}")
            if not color:
                image.draft("L", None)  # a JPEG stores its grey apart
            if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
                pixels = (np.asarray(image) >> 8).astype(np.uint8)
            elif image.mode in ("I", "F"):
                raise ValueError("its pixels have 32 bits")
            else:
                opaque = image.convert("RGBA") if image.mode == "P" else image  # which may hold transparency
                pixels = np.asarray(opaque.convert("RGB" if color else "L"))
            orientation = None
            with contextlib.suppress(Exception):  # damaged metadata is common, and no reason to refuse the pixels
                orientation = _UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG))
    except images.UnidentifiedImageError:
        raise UndecodableImage(f"its image is none of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's readers raise many kinds
        raise UndecodableImage(f"its image can't be decoded: {error}") from None
    swaps, down, across = orientation or (False, 1, 1)
    pixels = np.atleast_3d(pixels)
    return with_channels((pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across, ::-1], color)


def with_channels(pixels: Array, color: bool) -> Array:
    """Pixels with one channel or three, converted to three for `color` and otherwise to one."""
    if color:
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return pixels if pixels.shape[2] == 1 else np.rint(luminance(pixels)).astype(np.uint8)


def luminance(pixels: Array) -> Array:
    """The grey of BGR pixels, as one channel of float32."""
    blue, green, red = (pixels[..., channel, None] * np.float32(share) for channel, share in enumerate(_LUMINANCE))
    return np.asarray(blue + green + red)
