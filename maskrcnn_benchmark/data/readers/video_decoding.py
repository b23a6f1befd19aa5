"""Decoding a video stream as a player does: on one steady clock, and on past any damage."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from maskrcnn_benchmark.common.errors import InputError

# These have no header with a length or a pixel shape, and are often cut and joined with no regard to their clocks.
_BROADCAST_FORMATS = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc")
_LONGEST_STEP_BACK = 0.25  # seconds; a shorter one is a sloppy timestamp, and not a new segment
_LONGEST_PAUSE = 10.0  # seconds without a frame, after which a broadcast format has started a new segment
_SHORTEST_SEGMENT = 0.5  # seconds
_LONGEST_DELAY = 17  # packets that a decoder may take in before it gives a frame
_MISSING_SECONDS = 1.0  # a video that ends this much before its stated length was cut short


@dataclass(frozen=True)
class TimedFrame:
    start: float  # seconds from the first frame
    end: float  # by its own duration; the next frame may come sooner or later
    pixel_shape: float  # a pixel's width over its height
    frame: Any  # PyAV's


class Playback:
    """One pass over a video stream of a PyAV container."""

    def __init__(self, container: Any, stream: Any):
        self.container = container
        self.stream = stream
        self.format = container.format.name.split(",")[0]
        self.last: TimedFrame | None = None
        self.segment_start = 0.0
        self.clock_offset = 0.0  # from the current segment's timestamps to our seconds
        self.damaged_after: float | None = None  # the time of the first damage
        self.packets_end = 0.0  # the latest timestamp in any stream, in seconds
        if stream.codec_context.name == "mjpeg":  # it marks no frame as damaged, so have it refuse such a frame
            stream.codec_context.options = {"err_detect": "explode"}

    def frames(self) -> Iterator[TimedFrame]:
        for frame, pixel_shape in self._decoded():
            if frame.is_corrupt:
                self._note_damage()
            start = self._start_of(frame)
            duration = frame.duration * self.stream.time_base or 1 / (self.stream.guessed_rate or 25)
            self.last = TimedFrame(start, start + float(duration), pixel_shape, frame)
            yield self.last

    def check_whole(self) -> None:
        """After the last frame, raise InputError if any part was damaged or missing."""
        if self.last is None:
            raise InputError("has no frame that can be read")
        if self.damaged_after is not None:
            raise InputError(f"is damaged after {self.damaged_after:.1f} s; what a player would show of it was read")
        found, stated = self._lengths(self.last.end)
        if found < stated - _MISSING_SECONDS:
            raise InputError(f"is cut short: it ends after {found:.1f} s of its {stated:.1f} s")

    def _decoded(self) -> Iterator[tuple[Any, float]]:
        """Each frame, with the shape of its pixels."""
        from av import FFmpegError

        shape_at: dict[int | None, float] = {}  # by timestamp, since a frame comes out some packets after its own
        has_key_frame = False  # a recording may start between two of them, which is no damage
        without_frame = 0
        for packet in self._packets():
            has_key_frame = has_key_frame or packet is None or packet.is_keyframe
            try:
                frames = self.stream.decode(packet)
            except FFmpegError:
                if has_key_frame:
                    self._note_damage()
                continue
            without_frame = 0 if frames or not has_key_frame else without_frame + 1
            if without_frame > _LONGEST_DELAY and self.format in _BROADCAST_FORMATS:
                self._note_damage()  # such as a segment in another codec, which some decoders pass over in silence
            if packet is not None:
                shape_at[packet.pts] = self._pixel_shape()
            for frame in frames:
                yield frame, shape_at.pop(frame.pts, self._pixel_shape())

    def _packets(self) -> Iterator[Any]:
        """The stream's packets, and then None, which makes the decoder give the frames that it has held back."""
        from av import FFmpegError

        try:
            for packet in self.container.demux():
                ticks = packet.dts if packet.pts is None else packet.pts
                if ticks is not None:
                    end = float((ticks + (packet.duration or 0)) * packet.time_base)
                    self.packets_end = max(self.packets_end, end)
                if packet.size and packet.stream.index == self.stream.index:
                    yield packet
        except FFmpegError:
            self._note_damage()
        yield None

    def _note_damage(self) -> None:
        if self.damaged_after is None:
            self.damaged_after = self.last.start if self.last else 0.0

    def _pixel_shape(self) -> float:
        """A container's header overrules the codec. Without one, the shape may change from segment to segment."""
        source = self.stream.codec_context if self.format in _BROADCAST_FORMATS else self.stream
        return float(source.sample_aspect_ratio or 1)

    def _start_of(self, frame: Any) -> float:
        """A frame's time. Where the timestamps jump, its segment follows straight on from the one before."""
        ticks = frame.dts if self.format == "avi" else frame.pts  # AVI stores only the order of decoding
        if ticks is None:
            return self.last.end if self.last else 0.0
        stamp = float(ticks * self.stream.time_base)
        if self.last is None:
            self.clock_offset = -stamp
            return 0.0
        seconds = stamp + self.clock_offset
        jumps_back = seconds < self.last.start - _LONGEST_STEP_BACK
        jumps_ahead = self.format in _BROADCAST_FORMATS and seconds > self.last.end + _LONGEST_PAUSE
        if jumps_ahead and self.last.start - self.segment_start < _SHORTEST_SEGMENT:
            self.segment_start = seconds  # a time lapse, whose pauses are real
        elif jumps_back or jumps_ahead:
            self.clock_offset = self.last.end - stamp
            seconds = self.segment_start = self.last.end
        return max(seconds, self.last.start)

    def _lengths(self, frames_end: float) -> tuple[float, float]:
        """The seconds that were found, and those that the file's header states, or 0."""
        stream = self.stream
        if self.format == "avi" and stream.average_rate:
            return frames_end, stream.frames / float(stream.average_rate)
        if self.format in ("mov", "mxf"):
            return frames_end, float((stream.duration or 0) * stream.time_base)
        if self.format not in ("matroska", "flv", "asf"):
            return frames_end, 0.0
        # These state one length for all their streams, which most programs count from 0 and not from the start.
        start = (self.container.start_time or 0) / 1e6
        stated = stream.duration * stream.time_base if stream.duration else (self.container.duration or 0) / 1e6
        return max(frames_end, self.packets_end - start), float(stated - start if stated > start else stated)
