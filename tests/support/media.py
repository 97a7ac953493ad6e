"""Made-up images, sounds, clips and tars, and a release's tars read back by tarfile."""

import io
import random
import tarfile

import av
import numpy as np
from PIL import Image

ENERGON = {"outputs": {"energon": {}}}
CAPTIONS = {"sample_type": "CaptioningSample", "fields": {"image": "file_name", "caption": "text"}}


def picture(seed, size=(16, 12), form="PNG"):
    file, pixels = io.BytesIO(), random.Random(seed).randbytes(3 * size[0] * size[1])
    Image.frombytes("RGB", size, pixels).save(file, form)
    return file.getvalue()


def sound(seconds, form="wav", pitch=440, rate=16_000):
    codec = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "ogg": "libopus"}[form]
    wave = 9000 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)
    frame = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
    frame.sample_rate, frame.pts = rate, 0
    return _encoded(form, codec, rate, [frame], layout="mono")


def clip(seconds, form="mp4", sound=False):
    images = (np.full((32, 48, 3), 4 * n, np.uint8) for n in range(int(seconds * 10)))
    frames = [av.VideoFrame.from_ndarray(image, "rgb24") for image in images]
    return _encoded(form, "libx264", 10, frames, sound * seconds, width=48, height=32)


def _encoded(form, codec, rate, frames, silence=0, **settings):
    file = io.BytesIO()
    with av.open(file, "w", form) as container:
        stream = container.add_stream(codec, rate, **settings)
        if silence:
            track = container.add_stream("pcm_s16le", 8000, layout="mono")
            for number in range(silence * 10):
                part = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
                part.sample_rate, part.pts = 8000, 800 * number
                container.mux(track.encode(part))
        for frame in (*frames, None):
            container.mux(stream.encode(frame))
    return file.getvalue()


def tar(members):
    """A member whose content is a string is a link to that path."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def captioned_folder(project, count, folder="photos", first=0):
    numbers = range(first, first + count)
    for number in numbers:
        project.write(f"{folder}/{number}.png", picture(number))
    rows = [{"file_name": f"{number}.png", "text": f"photo {number}"} for number in numbers]
    project.write(f"{folder}/metadata.jsonl", rows)
    return {"path": folder, **CAPTIONS}


def samples(built, source=0, split="train"):
    found = {}
    for file in built.manifest["files"]:
        is_own = (file.get("source"), file["split"]) == (built.sources[source]["name"], split)
        if is_own and file["path"].endswith(".tar"):
            with tarfile.open(fileobj=io.BytesIO(built.store.read(file["path"]))) as archive:
                for member in archive:
                    key, part = member.name.split(".")
                    found.setdefault(key, {})[part] = archive.extractfile(member).read()
    return found


def captions(built, source=0, split="train"):
    return [parts["txt"].decode() for parts in samples(built, source, split).values()]
