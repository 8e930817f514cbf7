"""Images travel in a prompt's text as data URLs, and are taken out of it just before it is sent."""

import base64
import binascii
import re
from collections.abc import Mapping
from typing import NamedTuple

from kensa.core.errors import JudgeError

# The lower of the two providers' limits on a count, and the higher on a size.
MAX_IMAGES = 100
MAX_IMAGE_BYTES = 20 << 20

# The formats that both providers take.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a.{0,7}[^ -~]", re.S),
    "image/webp": re.compile(rb"RIFF....WEBP", re.S),
}
# SDKs also give bare base64, which opens with those signatures.
_ENCODED = re.compile(
    r"(?:data:image/\w+;base64,|(?<![A-Za-z0-9+/]))"
    r"((?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/]{12,}={0,2})"
)


class Image(NamedTuple):
    label: str
    media_type: str
    base64: str


def data_url(data: bytes) -> str | None:
    """None unless it is an image."""
    kind = _media_type(data)
    return kind and f"data:{kind};base64,{base64.b64encode(data).decode()}"


def take_images(sections: Mapping[str, str]) -> tuple[dict[str, str], list[Image]]:
    """The sections with a label in the place of each image, and the images."""
    images: dict[str, Image] = {}

    def take(found: re.Match[str]) -> str:
        try:
            data = base64.b64decode(found[1])
        except binascii.Error:
            return found[0]
        if (kind := _media_type(data)) is None:
            return found[0]
        image = images.setdefault(found[1], Image(f"[image {len(images) + 1}]", kind, found[1]))
        if len(images) > MAX_IMAGES or len(data) > MAX_IMAGE_BYTES:
            raise JudgeError(
                f"It can be shown {MAX_IMAGES} images of {MAX_IMAGE_BYTES >> 20} MB each. "
                "Give it fewer or smaller ones."
            )
        return image.label

    texts = {name: _ENCODED.sub(take, text) for name, text in sections.items()}
    return texts, list(images.values())


def _media_type(data: bytes) -> str | None:
    return next((kind for kind, opening in _SIGNATURES.items() if opening.match(data)), None)
