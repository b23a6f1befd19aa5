"""Reading frames of a video, through PyAV."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS

VIDEO_EXTENSIONS = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .webm .wmv".split()
# FFmpeg goes by a file's content. A playlist under one of the names above would make it open other files and hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpegts,mpeg,mpegvideo,ogg,asf,m4v"
_MISSING_SECONDS = 1.0  # a video that ends this much before its stated length was cut short


@dataclass(frozen=True)
class Frame:
    seconds: float  # from the first frame
    image: Image.Image  # RGB, as a player shows it


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_EXTENSIONS


def read_frames(path: Path, per_second: float) -> Iterator[Frame]:
    """The first frame of each 1 / `per_second` seconds. Damage raises InputError, after the frames that precede it."""
    seconds = None
    with blame(printable(str(path))):
        av = import_extra("av", "video", "reading a video")
        try:
            with path.open("rb") as file, av.open(file, "r", options={"format_whitelist": _CONTAINERS}) as container:
                last_slot = last_millisecond = -1
                for seconds, frame in _timed_frames(container):
                    slot = math.floor(seconds * per_second + 1e-6)
                    millisecond = round(1000 * seconds)  # it is the frame's id
                    if slot > last_slot and millisecond > last_millisecond:
                        last_slot, last_millisecond = slot, millisecond
                        yield Frame(seconds, _as_shown(frame, container.streams.video[0]))
        except FileNotFoundError:
            raise InputError("no such file") from None
        except (av.FFmpegError, OSError) as error:
            if seconds is not None:
                raise InputError(f"is damaged after {seconds:.1f} s: {error.strerror}") from None
            cause = "it is empty" if path.stat().st_size == 0 else "it is damaged, cut short, or in an unknown format"
            raise InputError(f"cannot be read as a video: {cause}") from None


def _timed_frames(container: Any) -> Iterator[tuple[float, Any]]:
    """Every frame, with its time from the first."""
    if not container.streams.video:
        raise InputError("has no video stream")
    stream = container.streams.video[0]
    stream.codec_context.options = {"err_detect": "explode"}  # or the decoder would paint over damage in silence
    if stream.width * stream.height > MAX_IMAGE_PIXELS:
        raise InputError(f"is {stream.width}x{stream.height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
    step = 1 / float(stream.guessed_rate or 25)
    start = None
    end = 0.0
    for frame in container.decode(stream):
        if start is None:
            start = frame.time or 0.0
        seconds = end if frame.time is None else frame.time - start
        end = seconds + (float(frame.duration * frame.time_base) if frame.duration and frame.time_base else step)
        yield seconds, frame
    if start is None:
        raise InputError("has no frame that can be read")
    stated = _stated_seconds(container, stream)
    if end < stated - _MISSING_SECONDS:
        raise InputError(f"is cut short: it ends after {end:.1f} s of its {stated:.1f} s")


def _stated_seconds(container: Any, stream: Any) -> float:
    """The length that the file's header gives, or 0. The container's own may be that of a longer sound track."""
    if container.format.name == "avi" and stream.average_rate:
        return stream.frames / float(stream.average_rate)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0.0


def _as_shown(frame: Any, stream: Any) -> Image.Image:
    """With square pixels, and turned as the camera was held."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    if width * frame.height > MAX_IMAGE_PIXELS:
        raise InputError(f"is shown as {width}x{frame.height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
    return frame.to_image(width=max(1, width), height=frame.height).rotate(frame.rotation, expand=True)
