"""Reading frames of a video as a player shows them, through PyAV.

Details:
    - Frames are read as a player shows them: turned or mirrored as the file says, with square pixels, and without the
      parts that an editor has trimmed.
    - Segments that were joined into one file play one after the other. A frame that stays on screen for many seconds is
      predicted once.
    - A damaged video is read as far as possible, and is also reported as a file that could not be read.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.data.readers.camera import GLIMPSE_SIDE, Camera
from maskrcnn_benchmark.data.readers.video_decoding import Playback, TimedFrame

MOTION_JPEG_EXTENSIONS = (".mjpeg", ".mjpg")  # JPEG images in a row, which only the name tells from a single one
VIDEO_EXTENSIONS = (
    *".3g2 .3gp .asf .avi .dav .dv .f4v .flv .m2t .m2ts .m2v .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf".split(),
    *".ogv .rm .rmvb .ts .vob .webm .wmv .y4m .264 .265 .h264 .h265 .hevc".split(),
    *MOTION_JPEG_EXTENSIONS,
)
# FFmpeg goes by a file's content. A playlist under one of the names above would make it open other files and hosts.
_CONTAINERS = "asf,avi,dhav,dv,flv,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,yuv4mpegpipe"
_MOTION_JPEG_CONTAINERS = "mjpeg,mpjpeg,jpeg_pipe"
_BT709, _PERCEPTUAL_QUANTIZER = 1, 16  # ITU-T H.273's numbers for ordinary colour, and for HDR10's brightness
# The camera is also followed between the sampled frames.
_SECONDS_PER_GLIMPSE = 0.24
_MOST_UNSEEN = 15  # frames, which are held in memory


@dataclass(frozen=True)
class Frame:
    seconds: float  # from the first frame
    image: Image.Image  # RGB, as a player shows it
    # The time that it stands for reaches halfway to its neighbours, or up to a cut.
    start: float
    end: float
    follows_cut: bool  # since the frame before
    camera: tuple[float, ...]  # how far it has moved right and down since the last cut, in widths and heights


def holds_video(path: Path) -> bool:
    """Whether its content is a video, whatever its name. Without PyAV, none is known to be."""
    try:
        with _opened(path) as container:
            # FFmpeg takes some other files for bare streams, until it has to decode them.
            return not next(Playback(container, _main_stream(container)).frames()).frame.is_corrupt
    except Exception:  # any failure means that it is something else
        return False


def read_frames(path: Path, per_second: float) -> Iterator[Frame]:
    """A frame of each 1 / `per_second` seconds. Damage raises InputError, after all the frames that can be read."""
    seconds = None
    with blame(printable(str(path))):
        av = import_extra("av", "video", "reading a video")
        try:
            with _opened(path) as container:
                stream = _main_stream(container)
                _check_size(stream.codec_context.width, stream.codec_context.height)
                playback = Playback(container, stream)
                for frame in _followed(playback.frames(), per_second):
                    seconds = frame.seconds
                    yield frame
                playback.check_whole()
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError("no such file") from None
        except Exception as error:  # PyAV also raises Python's own kinds for files that it does not expect
            cause = getattr(error, "strerror", None) or str(error)
            if seconds is not None:
                raise InputError(f"is damaged after {seconds:.1f} s: {cause}") from None
            if isinstance(error, av.FFmpegError):
                cause = "it is damaged, cut short, or in an unknown format"
            if path.is_file() and path.stat().st_size == 0:
                cause = "it is empty"
            raise InputError(f"cannot be read as a video: {cause}") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    allowed = _CONTAINERS
    if path.suffix.lower() in MOTION_JPEG_EXTENSIONS:
        allowed += f",{_MOTION_JPEG_CONTAINERS}"
    # Joined transport streams may number their video differently, and the second option follows it.
    options = {"format_whitelist": allowed, "merge_pmt_versions": "1"}
    with path.open("rb") as file, av.open(file, "r", options=options) as container:
        yield container


def _main_stream(container: Any) -> Any:
    """The largest video stream that is no cover art. Cameras add small ones as previews."""
    from av.stream import Disposition

    stills = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise InputError("has no video stream")
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise InputError("is a video in a codec that cannot be read here; convert it to H.264")
    return max(decodable, key=lambda stream: stream.codec_context.width * stream.codec_context.height)


def _followed(frames: Iterable[TimedFrame], per_second: float) -> Iterator[Frame]:
    """The sampled frames, with what the camera did between them. Each waits for the next, which tells its end."""
    from av.video.reformatter import VideoReformatter

    converter, glimpse_converter = VideoReformatter(), VideoReformatter()  # they keep their tables between frames
    camera = Camera(partial(_glimpse, converter=glimpse_converter))
    unseen: list[TimedFrame] = []  # by the camera
    cuts: list[float] = []  # since the waiting frame
    waiting = None
    for timed, seconds in _sampled(frames, per_second):
        unseen.append(timed)
        if seconds is not None or timed.end - unseen[0].start >= _SECONDS_PER_GLIMPSE or len(unseen) == _MOST_UNSEEN:
            cuts += camera.follow(unseen)
            unseen = []
        if seconds is None:
            continue
        start = 0.0
        if waiting:
            halfway = seconds - min(seconds - waiting.seconds, 1 / per_second) / 2
            end, start = (cuts[0], cuts[-1]) if cuts else (halfway, halfway)
            yield replace(waiting, end=end)
        image = _as_shown(timed, converter)
        waiting = Frame(seconds, image, start, seconds, bool(cuts), tuple(camera.position.tolist()))
        cuts = []
    if unseen:
        cuts += camera.follow(unseen)
    if waiting:
        yield replace(waiting, end=cuts[0] if cuts else timed.end)


def _sampled(frames: Iterable[TimedFrame], per_second: float) -> Iterator[tuple[TimedFrame, float | None]]:
    """Each frame, and a time for the first of each period. In a period without a new frame, that is the one on screen.

    No frame has two times, and no two have the same millisecond, which is their id.
    """
    next_period = 0  # the first that has no frame yet
    last_millisecond = -1
    for timed, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert timed is not None
        seconds = timed.start
        if _period(seconds, per_second) < next_period:
            leaves_at = following.start if following else timed.end
            if _period(leaves_at, per_second) <= next_period:
                yield timed, None
                continue
            seconds = next_period / per_second
        if round(1000 * seconds) > last_millisecond:
            next_period = _period(seconds, per_second) + 1
            last_millisecond = round(1000 * seconds)
            yield timed, seconds


def _period(seconds: float, per_second: float) -> int:
    return math.floor(seconds * per_second + 1e-6)


def _as_shown(timed: TimedFrame, converter: Any) -> Image.Image:
    """With ordinary colours and square pixels, and turned or mirrored as its display matrix says."""
    frame = timed.frame
    width = max(1, round(frame.width * timed.pixel_shape))
    _check_size(width, frame.height)
    colours = {}
    if frame.color_trc == _PERCEPTUAL_QUANTIZER:
        colours = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
    pixels = converter.reformat(frame, width, frame.height, "rgb24", **colours).to_ndarray()  # [H, W, 3]
    if frame.interlaced_frame:  # its odd rows are from another moment, so whatever moves would look combed
        pixels = pixels[np.arange(frame.height) // 2 * 2]
    return _turned(Image.fromarray(pixels), frame)


def _glimpse(timed: TimedFrame, converter: Any) -> Image.Image:
    """A small copy. Each of its pixels is the mean of a few picked ones, since reading them all takes too long."""
    side = 3 * GLIMPSE_SIDE
    pixels = converter.reformat(timed.frame, side, side, "rgb24", interpolation="POINT").to_ndarray()
    return _turned(Image.fromarray(pixels), timed.frame).resize((GLIMPSE_SIDE, GLIMPSE_SIDE), Image.Resampling.BOX)


def _turned(image: Image.Image, frame: Any) -> Image.Image:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    # The stored point (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    if a * d - b * c < 0:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)  # this leaves the x axis, whose turn remains
    return image.rotate(-round(math.degrees(math.atan2(b, a))), Image.Resampling.BILINEAR, expand=True)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise InputError(f"is {width}x{height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
