"""Small videos, with the oddities of real ones."""

from fractions import Fraction

import av
import numpy as np

_ENCODER_OPTIONS = {
    "libx265": {"x265-params": "log-level=none"},
    "libvpx": {"deadline": "realtime"},
    "libvpx-vp9": {"deadline": "realtime"},
}
_SAMPLE_RATE = 48000


def numbered_frame(number, size=(96, 64)):
    """Its top left corner is blue, and a white bar across its middle is as long as its number."""
    pixels = np.random.default_rng(number).integers(0, 60, (*size[::-1], 3), np.uint8)
    pixels[24:40, :number] = 255
    pixels[:16, :16, 2] = 255
    return av.VideoFrame.from_ndarray(pixels)


def write_clip(
    path,
    numbers,
    *,
    codec="libx264",
    rate=10,
    size=(96, 64),
    start=0,
    times=None,
    matrix=None,
    pixel_shape=None,
    sound=0,
    title=None,
    options=None,
    muxer=None,
):
    """A video of these `numbered_frame`s. `start`, `times` and the length of the `sound` are in seconds."""
    options = _ENCODER_OPTIONS.get(codec, {}) | (options or {})
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        if title:
            container.metadata["title"] = title
        stream = container.add_stream(codec, rate=rate, width=size[0], height=size[1], options=options)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if matrix:
            stream.set_display_matrix(matrix)
        if pixel_shape:
            stream.codec_context.sample_aspect_ratio = pixel_shape
        if sound:
            track = container.add_stream("aac", rate=_SAMPLE_RATE, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, sound * _SAMPLE_RATE), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = _SAMPLE_RATE, start * _SAMPLE_RATE
            silence.time_base = Fraction(1, _SAMPLE_RATE)
            container.mux([*track.encode(silence), *track.encode(None)])
        for place, number in enumerate(numbers):
            frame = numbered_frame(number, size)
            frame.pts = round(times[place] * rate) if times else start * rate + place
            frame.time_base = Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
