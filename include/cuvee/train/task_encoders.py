"""Task encoders that make batches of any release. Subclass them to add a model's own steps."""

from typing import Any

import torch
from megatron.energon import Cooker, DefaultTaskEncoder, TextSample, basic_sample_keys, stateless

from cuvee.train.samples import AudioSample, RecordSample


@stateless  # type: ignore[untyped-decorator]
def cook_line(sample: dict[str, Any]) -> Any:
    """Turn a line of JSONL into a `TextSample` if it is a text alone, else a `RecordSample`."""
    record, keys = sample["json"], basic_sample_keys(sample)
    if record.keys() == {"text"}:
        return TextSample(**keys, text=record["text"])
    return RecordSample(**keys, record=record)


class JsonlTaskEncoder(DefaultTaskEncoder):  # type: ignore[misc]
    """Reads indexed JSONL as well as tars."""

    cookers = (Cooker(cook_line),)

    @stateless  # type: ignore[untyped-decorator]
    def batch(self, samples: list[Any]) -> Any:
        """Make a batch in which records, answers and audio stay lists, with an item a sample."""
        # The default would turn records and answers inside out, and pad audio to one length.
        kept = dict.fromkeys(("__subflavors__", "record", "answers", "audio"), list)
        return self._batch(samples, type(samples[0]), actions=kept)


class AudioTaskEncoder(JsonlTaskEncoder):
    """Also decodes audio: a batch's `audio` is a list of [channels, samples], from -1 to 1."""

    @stateless  # type: ignore[untyped-decorator]
    def encode_sample(self, sample: Any) -> Any:
        """Decode an audio sample's clip. Other samples pass as they are."""
        if isinstance(sample, AudioSample):
            sample.sample_rate = sample.audio.get_audio_samples_per_second()
            sample.audio = _as_float(torch.cat(sample.audio.get_audio().audio_clips, dim=-1))
        return sample


class MixedTaskEncoder(AudioTaskEncoder):
    """For a blend of several sample types, each of which gets batches of its own."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self._batch_size = batch_size

    def batch_group_criterion(self, sample: Any) -> tuple[str, int]:
        """Tell Energon which samples may share a batch, and how large that is."""
        return type(sample).__name__, self._batch_size


def _as_float(wave: Any) -> Any:
    """Scale a waveform to floats from -1 to 1. Energon gives each file's own type of number."""
    if wave.is_floating_point():
        return wave.float()
    limits = torch.iinfo(wave.dtype)
    half = (limits.max - limits.min + 1) / 2
    return (wave.float() - (limits.min + half)) / half
