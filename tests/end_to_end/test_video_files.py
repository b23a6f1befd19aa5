"""Videos as cameras and editors leave them are read as a player shows them."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from media_files import numbered_frame, write_clip

from maskrcnn_benchmark import InputError
from maskrcnn_benchmark.data.readers.videos import read_frames


def frames_of(path, per_second=1):
    """The time of each frame that is read, and the number that it was drawn with."""
    return [(round(frame.seconds, 2), number_of(frame)) for frame in read_frames(path, per_second)]


def number_of(frame):
    return np.count_nonzero(np.array(frame.image)[32, :, 1] > 150)


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize(
    ("matrix", "size", "corner"),
    [
        # In an MP4's matrix (a, b, c, d), the stored point (x, y) is shown at (ax + cy, bx + dy), with y downwards.
        # The mark is stored at the top left, (-1, -1).
        ((1, 0, 0, 1), (96, 64), "top left"),
        ((-1, 0, 0, 1), (96, 64), "top right"),
        ((1, 0, 0, -1), (96, 64), "bottom left"),
        ((-1, 0, 0, -1), (96, 64), "bottom right"),
        ((0, 1, 1, 0), (64, 96), "top left"),
        ((0, 1, -1, 0), (64, 96), "top right"),
        ((0, -1, 1, 0), (64, 96), "bottom left"),
        ((0, -1, -1, 0), (64, 96), "bottom right"),
    ],
)
def test_every_display_matrix(matrix, size, corner, tmp_path):
    a, b, c, d = (value << 16 for value in matrix)
    path = write_clip(tmp_path / "a.mp4", range(2), matrix=[a, b, 0, c, d, 0, 0, 0, 1 << 30])
    [frame] = read_frames(path, 1)
    pixels = np.array(frame.image)
    corners = {"top left": (4, 4), "top right": (4, -4), "bottom left": (-4, 4), "bottom right": (-4, -4)}
    assert frame.image.size == size
    assert [name for name, place in corners.items() if pixels[place][2] > 200] == [corner]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.ts", "libx264"), ("a.h264", "libx264"), ("a.hevc", "libx265"), ("a.avi", "libx264")),
        *(("a.avi", "mjpeg"), ("a.mpg", "mpeg2video"), ("a.flv", "libx264"), ("a.wmv", "wmv2")),
        *(("a.webm", "libvpx"), ("a.y4m", "rawvideo"), ("a.mxf", "mpeg2video"), ("a.mjpeg", "mjpeg")),
    ],
)
def test_containers_and_bare_streams(name, codec, tmp_path):
    path = write_clip(tmp_path / name, range(50), codec=codec, rate=25, size=(160, 96))
    assert frames_of(path, 2) == [(0, 0), (0.52, 13), (1, 25), (1.52, 38)]
    assert frames_of(path, 25) == [(number / 25, number) for number in range(50)]


@pytest.mark.parametrize(
    ("suffix", "codec", "starts"),
    [
        (".mts", "libx264", (0, 0)),
        (".ts", "libx264", (500, 30)),
        (".ts", "libx264", (0, 3600)),
        (".mpg", "mpeg2video", (0, 0)),
    ],
)
def test_joined_segments_play_one_after_the_other(suffix, codec, starts, tmp_path):
    first = write_clip(tmp_path / f"1{suffix}", range(20), codec=codec, start=starts[0])
    second = write_clip(tmp_path / f"2{suffix}", range(20, 40), codec=codec, start=starts[1])
    assert frames_of(joined(tmp_path / f"all{suffix}", first, second)) == [(0, 0), (1, 10), (2, 20), (3, 30)]


def test_the_size_and_the_shape_of_pixels_may_change(tmp_path):
    first = write_clip(tmp_path / "1.ts", range(10))
    second = write_clip(tmp_path / "2.ts", range(10, 20), size=(48, 80), pixel_shape=Fraction(2))
    frames = read_frames(joined(tmp_path / "all.ts", first, second), 10)
    assert [frame.image.size for frame in frames] == [(96, 64)] * 10 + [(96, 80)] * 10


def test_joined_segments_may_number_their_video_differently(tmp_path):
    first = write_clip(tmp_path / "1.ts", range(20))
    second = write_clip(tmp_path / "2.ts", range(20, 40), muxer={"mpegts_start_pid": "400"})
    assert frames_of(joined(tmp_path / "all.ts", first, second)) == [(0, 0), (1, 10), (2, 20), (3, 30)]


@pytest.mark.parametrize("codecs", [("libx264", "mpeg2video"), ("mpeg2video", "libx264")])
def test_a_segment_in_another_codec_is_not_lost_in_silence(codecs, tmp_path):
    parts = [write_clip(tmp_path / f"{codec}.ts", range(20), codec=codec) for codec in codecs]
    with pytest.raises(InputError, match="is damaged after"):
        frames_of(joined(tmp_path / "all.ts", *parts))


def test_a_time_lapse_keeps_its_pauses(tmp_path):
    assert frames_of(write_clip(tmp_path / "a.ts", range(3), times=[0, 15, 30])) == [(0, 0), (15, 1), (30, 2)]


def test_wide_pixels_are_made_square_before_the_frame_is_turned(tmp_path):
    quarter_turn = [0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30]
    [frame] = read_frames(write_clip(tmp_path / "a.mp4", range(2), pixel_shape=Fraction(4, 3), matrix=quarter_turn), 1)
    assert frame.image.size == (64, 128)


@pytest.mark.parametrize("sound", [0, 5])
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv"])
def test_a_late_start_or_a_longer_sound_track_is_no_damage(name, sound, tmp_path):
    assert frames_of(write_clip(tmp_path / name, range(20), start=60, sound=sound)) == [(0, 0), (1, 10)]


@pytest.mark.parametrize(("start", "sound"), [(60, 0), (0, 4)])
def test_such_a_file_is_still_known_to_be_cut_short(start, sound, tmp_path):
    path = write_clip(tmp_path / "a.mkv", range(40), start=start, sound=sound)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"is cut short: it ends after [12]\.\d s of its 4\.\d s"):
        frames_of(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_frame_that_stays_on_screen_is_read(name, tmp_path):
    """A screen recorder writes a frame only when something changes."""
    path = write_clip(tmp_path / name, range(5), times=[0, 0.1, 0.2, 30, 30.1], options={"bf": "0"})
    assert frames_of(path) == [(0, 0), (1, 2), (30, 3)]


def test_an_edit_list_hides_what_was_trimmed(tmp_path):
    path = write_clip(tmp_path / "a.mp4", range(50), options={"bf": "0"})
    content = bytearray(path.read_bytes())
    timescale = struct.unpack_from(">I", content, content.rindex(b"mdhd") + 16)[0]
    struct.pack_into(">II", content, content.rindex(b"elst") + 12, 2000, int(1.5 * timescale))  # 2 s, from 1.5 s
    path.write_bytes(content)
    assert frames_of(path) == [(0, 15), (1, 25)]


def test_a_recording_that_starts_between_two_key_frames(tmp_path):
    path = write_clip(tmp_path / "a.ts", range(40), options={"g": "10", "sc_threshold": "0"})
    with av.open(str(path)) as container:
        fifth = [packet.pos for packet in container.demux()][4]
    path.write_bytes(path.read_bytes()[fifth:])
    assert frames_of(path) == [(0, 10), (1, 20), (2, 30)]


@pytest.mark.parametrize(("name", "offset"), [("a.ts", 40), ("a.mp4", 0)])
def test_damage_is_named_and_the_rest_is_read(name, offset, tmp_path):
    path = write_clip(tmp_path / name, range(40), options={"g": "10", "sc_threshold": "0", "bf": "0"})
    with av.open(str(path)) as container:
        packet = list(container.demux())[15]
    content = bytearray(path.read_bytes())
    content[packet.pos + offset : packet.pos + offset + 100] = b"\xff" * 100
    path.write_bytes(content)
    numbers = []
    with pytest.raises(InputError, match=r"is damaged after 1\.[45] s"):
        for frame in read_frames(path, 1):
            numbers.append(number_of(frame))
    assert numbers == [0, 10, 20, 30]


@pytest.mark.parametrize("disposition", [av.stream.Disposition.attached_pic, av.stream.Disposition(0)])
def test_cover_art_or_a_preview_track_is_not_the_video(disposition, tmp_path):
    is_cover = bool(disposition)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        size = (192, 128) if is_cover else (48, 32)
        other = container.add_stream("mjpeg", rate=10, width=size[0], height=size[1], pix_fmt="yuvj420p")
        other.disposition = disposition
        stream = container.add_stream("libx264", rate=10, width=96, height=64)
        container.mux(other.encode(numbered_frame(45, size)))
        for number in range(20):
            container.mux(stream.encode(numbered_frame(number)))
        container.mux(stream.encode(None))
    assert frames_of(tmp_path / "a.mp4") == [(0, 0), (1, 10)]


def test_a_title_that_is_not_utf8(tmp_path):
    path = write_clip(tmp_path / "a.avi", range(10), title="cafe!")
    path.write_bytes(path.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert frames_of(path) == [(0, 0)]


def flat_clip(path, yuv, **tags):
    """One frame of one colour."""
    planes = np.empty((3, 64, 96), np.uint8)
    planes[:] = np.array(yuv)[:, None, None]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=96, height=64, pix_fmt="yuv444p", options=tags)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode(None))
    [frame] = read_frames(path, 1)
    return frame.image.getpixel((9, 9))


def test_colours_follow_the_files_own_matrix_and_range(tmp_path):
    """Pure red, by BT.709's formulas."""
    assert flat_clip(tmp_path / "a.mp4", (63, 102, 240), colorspace="bt709") == pytest.approx((255, 0, 0), abs=3)
    assert flat_clip(tmp_path / "b.mp4", (30, 128, 128), color_range="pc") == pytest.approx((30, 30, 30), abs=2)


def test_hdr_white_is_not_grey(tmp_path):
    """By ITU-R BT.2408, white paper is at 58% of HDR10's signal."""
    tags = {"colorspace": "bt2020nc", "color_primaries": "bt2020", "color_trc": "smpte2084"}
    assert min(flat_clip(tmp_path / "a.mp4", (143, 128, 128), **tags)) > 240


def test_an_interlaced_frame_is_not_combed(tmp_path):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[::2, :48] = pixels[1::2, 48:] = 200  # between the two fields, something has moved to the right
    with av.open(str(tmp_path / "a.mts"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=96, height=64, options={"x264-params": "tff=1"})
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode(None)])
    [frame] = read_frames(tmp_path / "a.mts", 1)
    assert np.array(frame.image)[:, [20, 70], 0] == pytest.approx(np.tile([200, 0], (64, 1)), abs=8)
