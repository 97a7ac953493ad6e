"""Samples that Energon has no class for. Published datasets name this module."""

import dataclasses
import io
from typing import Any

from megatron.energon import CaptioningSample, ImageSample, Sample
from megatron.energon.av import AVDecoder
from megatron.energon.edataclass import edataclass


@edataclass
class AudioSample(Sample):  # type: ignore[misc]
    """A clip of sound, which is decoded on demand, and its caption if it has one."""

    audio: AVDecoder
    caption: str | None = None
    sample_rate: int | None = None
    """Set once `audio` has been decoded to a waveform."""

    def __post_init__(self) -> None:
        self.audio = _decoder(self.audio)


@edataclass
class VideoSample(Sample):  # type: ignore[misc]
    """A video, which is decoded on demand, and its caption if it has one."""

    video: AVDecoder
    caption: str | None = None

    def __post_init__(self) -> None:
        self.video = _decoder(self.video)


@edataclass
class RecordSample(Sample):  # type: ignore[misc]
    """A line of JSONL that is more than a text, such as a conversation's `messages`."""

    record: dict[str, Any]


def with_text(sample: Any, text: Any) -> Any:
    """Join two samples: the first, with the second's text as its caption or its question."""
    fields = {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    fields["__sources__"] = (*(sample.__sources__ or ()), *(text.__sources__ or ()))
    text_field = "context" if "context" in fields else "caption"
    fields[text_field] = text.text
    if isinstance(sample, ImageSample):
        return CaptioningSample(**fields)
    return type(sample)(**fields)


def _decoder(clip: Any) -> Any:
    """Wrap a clip that is still bytes. Energon leaves Ogg so, though its decoder reads it."""
    return AVDecoder(io.BytesIO(clip)) if isinstance(clip, bytes) else clip
