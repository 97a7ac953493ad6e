"""Finds out what a media file is by decoding it. Its name is never trusted."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from cuvee.sources.scoped import SharedScope
from cuvee.spec.reasons import Dropped, RowError

# Only these, because other decoders start programs or follow addresses within the file.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")
_CONTAINERS = ("mov", "matroska", "avi", "flv", "wav", "flac", "mp3", "ogg")
_END_OF_STREAM = 4
# The frame in which an encoder states an MP3's length.
_MP3_LENGTH = re.compile(rb"(Xing|Info)\x00\x00\x00")
_SUFFIXES = {"jpeg": "jpg", "mpo": "jpg", "mov": "mp4", "matroska": "mkv"}


@dataclass(frozen=True)
class Medium:
    """What an image, a sound or a video turned out to be."""

    suffix: str
    bytes: int
    width: int | None = None
    height: int | None = None
    seconds: float | None = None

    @property
    def aspect_ratio(self) -> float | None:
        """Width over height. A sound has none."""
        return self.width / self.height if self.width and self.height else None


def examine(data: bytes, kind: str, max_pixels: int, decode: bool) -> Medium:
    """Measure an image, audio or video, or raise the reason to drop its row.

    Without `decode`, only the header is read.
    """
    try:
        if kind == "image":
            return _image(data, max_pixels, decode)
        return _clip(data, kind, max_pixels, decode)
    except (RowError, MemoryError, ImportError):
        raise
    except Exception as error:
        # Its text may hold an address in memory, which would differ from run to run.
        raise RowError(Dropped.UNDECODABLE, f"no whole {kind}: {type(error).__name__}") from None


def pillow() -> Any:
    """Pillow's `Image` module, imported when it is first needed. Decode within `lenient_pillow`."""
    from PIL import Image

    return Image


@contextmanager
def _lift_pillows_limit() -> Iterator[None]:
    image_module = pillow()
    limit = image_module.MAX_IMAGE_PIXELS
    image_module.MAX_IMAGE_PIXELS = None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        image_module.MAX_IMAGE_PIXELS = limit


# Cuvee applies the source's own limit before anything is decoded, and counts a bad image itself.
lenient_pillow = SharedScope(_lift_pillows_limit)


def _plain_jpeg(data: bytes, max_pixels: int, decode: bool) -> Medium:
    """A fast path: Pillow takes as long over a JPEG's header as libjpeg over a small JPEG."""
    import simplejpeg

    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    _require_pixels(width, height, max_pixels)
    if decode:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    return Medium("jpg", len(data), width, height)


def _image(data: bytes, max_pixels: int, decode: bool) -> Medium:
    if data.startswith(b"\xff\xd8\xff"):
        # It objects to anything unusual. Pillow, which Energon decodes with, then judges.
        with suppress(ValueError, KeyError):
            return _plain_jpeg(data, max_pixels, decode)
    with lenient_pillow:
        return _any_image(data, max_pixels, decode)


def _any_image(data: bytes, max_pixels: int, decode: bool) -> Medium:
    image = pillow().open(io.BytesIO(data), formats=IMAGE_FORMATS)
    medium = Medium(_suffix(image.format), len(data), *image.size)
    _require_pixels(image.width, image.height, max_pixels)
    if image.mode.startswith(("I", "F")):
        raise RowError(Dropped.UNDECODABLE, "Energon would clip its grey levels to 8 bits")
    if decode:
        # A JPEG decodes several times faster at an eighth of its size, and every byte is read.
        image.draft(None, (1, 1))
        image.load()
    return medium


def _clip(data: bytes, kind: str, max_pixels: int, decode: bool) -> Medium:
    """Examine audio or video with FFmpeg."""
    import av

    if _is_cut(data):
        raise RowError(Dropped.UNDECODABLE, "it is cut short")
    only = {"format_whitelist": ",".join(_CONTAINERS), "protocol_whitelist": "none"}
    with av.open(io.BytesIO(data), "r", options=only, metadata_errors="replace") as container:
        streams: Any = getattr(container.streams, kind)
        if not streams:
            raise RowError(Dropped.UNDECODABLE, f"it has no {kind} stream")
        stream = streams[0]
        width, height = (stream.width, stream.height) if kind == "video" else (None, None)
        _require_pixels(width or 0, height or 0, max_pixels)
        seconds = (container.duration or 0) / av.time_base
        if decode or not seconds:
            stream.codec_context.thread_count = 1
            # A later frame may be larger than the first. Decoders count their padding too.
            most = str(min(2 * max_pixels + 2**16, 2**31 - 1))
            stream.codec_context.options = {"err_detect": "explode", "max_pixels": most}
            seconds = _decoded_seconds(container, stream, data)
        suffix = _suffix(container.format.name.partition(",")[0])
    return Medium(suffix, bytes=len(data), width=width, height=height, seconds=seconds)


def _decoded_seconds(container: Any, stream: Any, data: bytes) -> float:
    """Decode a whole stream and give its length. It is an error if the header promises more."""
    start: float | None = None
    end: float | None = None
    # The latest time in any of the container's streams.
    reached = 0.0

    def frames() -> Iterator[Any]:
        nonlocal reached
        for packet in container.demux():
            if packet.pts is not None:
                packet_end = (packet.pts + (packet.duration or 0)) * packet.time_base
                reached = max(reached, float(packet_end))
            if packet.stream is stream:
                yield from packet.decode()

    for frame in frames():
        if stream.type == "audio":
            length = frame.samples / frame.sample_rate
        else:
            length = float((frame.duration or 0) * (frame.time_base or 0))
        frame_start = frame.time
        if frame_start is None:
            frame_start = end or 0.0
        if start is None:
            start = frame_start
        end = frame_start + length
    if start is None or end is None:
        raise RowError(Dropped.UNDECODABLE, "it has no frame")
    # A file cut between two frames decodes without complaint.
    if stream.duration:
        found = end - start
        stated = float(stream.duration * stream.time_base)
    else:
        found = reached
        stated = (container.duration or 0) / 1e6
    is_estimate = container.format.name == "mp3" and not _MP3_LENGTH.search(data)
    if found < 0.9 * stated - 0.25 and not is_estimate:
        raise RowError(Dropped.UNDECODABLE, f"it ends at {found:.1f} s of {stated:.1f}")
    return round(float(end - start), 6)


def _is_cut(data: bytes) -> bool:
    """Whether a WAV or Ogg file lacks its end. FFmpeg takes their duration from what is there."""
    if data.startswith(b"RIFF"):
        stated = int.from_bytes(data[4:8], "little")
        # Writers that cannot seek leave a huge size, and careless ones are out by a header.
        return len(data) + 64 < stated < 0x7FFF_0000
    if data.startswith(b"OggS"):
        last = data.rfind(b"OggS\0")
        flags = data[last + 5 : last + 6]
        return not (flags and flags[0] & _END_OF_STREAM)
    return False


def _require_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise RowError(Dropped.TOO_MANY_PIXELS, f"{width} by {height}, past `max_pixels`")


def _suffix(form: str) -> str:
    return _SUFFIXES.get(form.lower(), form.lower())
