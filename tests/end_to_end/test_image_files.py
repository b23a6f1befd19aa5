"""EXIF orientation, deep pixels, and files that are not one still image."""

import struct
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from helpers import read, refusal, sgg, weights, write
from PIL import Image, TiffImagePlugin
from small_sets import data_set, enter_case, predict, run_on, scene, with_files

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.image_objects import as_image
from maskrcnn_benchmark.data.readers.images import read_image, read_photograph
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.structures.annotations import View

SHOWN = np.random.default_rng(0).integers(0, 255, (96, 128, 3), dtype=np.uint8)
# By EXIF's definition: the pixels that a camera stores, so that a viewer shows SHOWN.
STORED = {
    1: SHOWN,
    2: SHOWN[:, ::-1],
    3: SHOWN[::-1, ::-1],
    4: SHOWN[::-1],
    5: SHOWN.transpose(1, 0, 2),
    6: np.rot90(SHOWN),
    7: np.rot90(SHOWN, 2).transpose(1, 0, 2),
    8: np.rot90(SHOWN, -1),
}


def save_turned(path, orientation, mode="RGB", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).convert(mode).save(path, exif=exif, **options)
    return path.name


def pixels_of(path):
    return np.array(read_image(read_json_split(path)[0]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.tif", {}), ("a.tif", {"mode": "RGBA"}), ("a.tif", {"compression": "tiff_lzw"})],
)
def test_the_size_or_the_field_settles_the_orientation(orientation, name, options, tmp_path):
    path = tmp_path / "set.json"
    stored = STORED[orientation]
    image = {"id": 1, "file": save_turned(tmp_path / name, orientation, **options), "width": 128, "height": 96}
    as_stored = image | {"width": stored.shape[1], "height": stored.shape[0]}
    if orientation == 1:
        assert "No problems" in sgg("check-data", data_set(path, [image]))
    elif orientation >= 5:
        assert np.array_equal(pixels_of(data_set(path, [image])), SHOWN)
        assert np.array_equal(pixels_of(data_set(path, [as_stored])), stored)
        assert "EXIF" in refusal("check-data", data_set(path, [image], annotated_as="stored"))
    else:
        message = refusal("check-data", data_set(path, [image]))
        assert f"EXIF orientation {orientation}" in message and "annotated_as" in message
    assert np.array_equal(pixels_of(data_set(path, [image], annotated_as="shown")), SHOWN)
    data_set(path, [as_stored | {"annotated_as": "stored"}], annotated_as="shown")
    assert np.array_equal(pixels_of(path), stored)
    assert "No problems" in sgg("check-data", path)
    assert np.array_equal(read_photograph(tmp_path / name, View.SHOWN), SHOWN)
    assert np.array_equal(read_photograph(tmp_path / name, View.STORED), stored)


def test_turned_photographs_train_and_predict_as_upright_ones(tmp_path):
    for name, orientations in {"upright": [1, 1, 1, 1], "turned": [3, 6, 8, 2]}.items():
        folder = tmp_path / name
        folder.mkdir()
        files = [folder / file for file in ("0.tif", "1.tif", "2.png", "3.png")]
        images = [scene(n, file=save_turned(files[n], turn)) for n, turn in enumerate(orientations)]
        command = ["train", "--skip-test", *run_on(folder, pixels=True)]
        if name == "turned":
            data_set(folder / "train.json", images)
            assert "EXIF orientation 3" in refusal(*command) and not list(folder.glob("run/*.pth"))
        train = data_set(folder / "train.json", images, annotated_as="shown")
        sgg(*command)
        sgg(*predict(folder, train, "--no-pictures"))
    torch.testing.assert_close(weights(tmp_path / "turned/run"), weights(tmp_path / "upright/run"), rtol=0, atol=0)
    assert read(tmp_path / "turned/out/predictions.json") == read(tmp_path / "upright/out/predictions.json")


@pytest.mark.parametrize("file", ["a.png", "a.tif"])
def test_convert_asks_which_pixels_were_annotated(file, tmp_path):
    end = {"category": 0, "bbox": [9, 40, 9, 40]}
    name = save_turned(tmp_path / file, 6)
    source = write(tmp_path / "vrd.json", {name: [{"subject": end, "object": end, "predicate": 0}]})
    write(tmp_path / "objects.json", ["mug"])
    write(tmp_path / "predicates.json", ["on"])
    command = ["convert", "vrd", source, "--images", tmp_path, "--output", tmp_path / "set.json"]
    assert "--annotated-as" in refusal(*command)
    sgg(*command, "--annotated-as", "shown")
    assert np.array_equal(pixels_of(tmp_path / "set.json"), SHOWN)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        *(("a.pgm", "u2", 65535), ("a.png", "u2", 65535), ("a.tif", "i4", 65535), ("a.tif", "i4", 255)),
        *(("a.tif", "f4", 1), ("a.tif", "u2", 4095), ("a.png", "u2", 1023), ("a.tif", ">u2", 16383)),
    ],
)
def test_deep_images(name, dtype, white, tmp_path):
    Image.fromarray((np.array([[0, 0.202, 1]]) * white).astype(dtype)).save(tmp_path / name)
    assert np.array(read_photograph(tmp_path / name))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("dtype", "values"), [("i4", [0, 2**30]), ("f4", [-1, 1]), ("f4", [0, np.nan]), ("i4", [-900, 900])]
)
def test_deep_images_without_a_known_range(dtype, values, tmp_path):
    Image.fromarray(np.array([values], dtype)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="scale it to 8 bits"):
        read_photograph(tmp_path / "a.tif")


def first_row(path):
    return np.array(read_photograph(path))[0, :, 0].tolist()


def test_a_dark_image_stays_dark_if_its_file_shows_the_range(tmp_path):
    dark = Image.fromarray(np.array([[0, 1000, 4000]], "u2"))
    dark.save(tmp_path / "a.pgm")
    dark.save(tmp_path / "a.tif", tiffinfo={281: 16383})  # MaxSampleValue
    Image.fromarray(np.array([[0, 3, 15]], "u2") * 257).save(tmp_path / "a.png")
    assert first_row(tmp_path / "a.pgm") == first_row(tmp_path / "a.png") == [0, 3, 15]
    assert first_row(tmp_path / "a.tif") == [0, 15, 62]


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize(
    ("codec", "options"), [("png", {}), *(("tiff", {"compression_algo": a}) for a in ("raw", "lzw"))]
)
def test_deep_colour(codec, options, white, tmp_path):
    values = (np.array([[[0, 0.202, 1], [0.402, 0, 0]]] * 2) * white).astype("u2")
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.options = 2, 2, options
    encoder.pix_fmt = "rgb48be" if codec == "png" else "rgb48le"
    [packet] = [*encoder.encode(av.VideoFrame.from_ndarray(values, "rgb48le")), *encoder.encode(None)]
    path = tmp_path / f"a.{codec}"
    path.write_bytes(bytes(packet))
    data_set(tmp_path / "set.json", [{"id": 1, "file": path.name, "width": 2, "height": 2}])
    assert ("bits, with" in sgg("check-data", tmp_path / "set.json")) == (white < 65535)
    with Image.open(path) as opened:
        for pixels in (read_photograph(path), pixels_of(tmp_path / "set.json"), as_image(opened)):
            assert np.array(pixels)[0].tolist() == [[0, 51, 255], [102, 0, 0]]


@pytest.mark.parametrize("name", ["photo.HEIC", "renamed.jpg"])
def test_heic(name, tmp_path, monkeypatch):
    """It shows a yellow sun in a blue sky, over grass."""
    enter_case("heic-photo", tmp_path, monkeypatch)
    path = Path("photo.HEIC").rename(name)
    data_set(Path("set.json"), [{"id": 1, "file": name, "width": 160, "height": 120}])
    for pixels in (np.array(read_photograph(path)), pixels_of(Path("set.json"))):
        assert pixels[20, 20].tolist() == pytest.approx([255, 255, 0], abs=5)
        assert pixels[100, 20].tolist() == pytest.approx([40, 140, 50], abs=5)

    monkeypatch.setitem(sys.modules, "pi_heif", None)
    monkeypatch.setattr("maskrcnn_benchmark.data.readers.pixels.image_formats", lambda: ("JPEG", "PNG"))
    with pytest.raises(InputError, match=r'is a HEIC photograph.*pip install ".\[heic\]"'):
        read_photograph(path)


@pytest.mark.parametrize("orientation", [1, 2, 6])
@pytest.mark.parametrize(
    ("name", "mode"), [("a.avif", "RGB"), ("a.webp", "RGB"), ("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.mpo", "RGB")]
)
def test_other_formats_and_colour_models(name, mode, orientation, tmp_path):
    further = {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]} if name == "a.mpo" else {}
    options = {"a.tif": {}, "a.webp": {"lossless": True}, "a.avif": {"quality": 100, "subsampling": "4:4:4"}}
    save_turned(tmp_path / name, orientation, mode, **further, **options.get(name, {"quality": 100, "subsampling": 0}))
    assert np.abs(np.array(read_photograph(tmp_path / name)) - SHOWN.astype(int)).mean() < 2


def test_cmyk_follows_its_profile(tmp_path):
    """A profile by which cyan ink prints as a middle grey: L = 50.2, which is 119 in sRGB."""
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + bytes(range(256)) * 4
    lightness = [255, *[0] * 7, 128, *[0] * 7]  # for each mixture of full inks; the ninth is cyan alone
    table += b"".join(bytes([value, 128, 128]) for value in lightness) + bytes(range(256)) * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.tif", icc_profile=profile)
    assert read_photograph(tmp_path / "a.tif").getpixel((0, 0)) == pytest.approx((119, 119, 119), abs=2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_tiffs_preview_is_no_second_page(orientation, tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as pages:
        Image.fromarray(STORED[orientation]).save(pages, "TIFF", tiffinfo={0x0112: orientation})
        pages.newFrame()
        Image.new("RGB", (8, 6)).save(pages, "TIFF", tiffinfo={254: 1})  # NewSubfileType: a reduced copy
    assert np.array_equal(read_photograph(tmp_path / "a.tif"), SHOWN)


def test_a_tag_of_the_wrong_type_does_not_cost_the_photograph(tmp_path):
    orientation = struct.pack(">HHIH2x", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack(">HHI4s", 0x011A, 2, 4, b"n/a")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(STORED[6]).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_photograph(tmp_path / "a.png"), SHOWN)


def test_files_that_are_no_still_image_are_named(tmp_path):
    images = with_files(tmp_path, [scene(n) for n in range(4)])
    data_set(tmp_path / "train.json", images)
    sgg("train", "--skip-test", *run_on(tmp_path, "MODEL.RELATION_ON", False, pixels=True))
    folder = tmp_path / "photos"
    folder.mkdir()
    for name, kind in {"camera.jpg": "MPO", "moving.gif": "GIF", "pages.tif": "TIFF"}.items():
        Image.fromarray(SHOWN).save(folder / name, kind, save_all=True, append_images=[Image.fromarray(STORED[3])])
    for name in ("phone.HEIC", "clip.mp4"):
        (folder / name).write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))

    command = ["predict", "--weights", tmp_path / "run", "--output", tmp_path / "out", "--no-pictures", "--input"]
    assert "4 of the files could not be read" in refusal(*command, folder)
    assert list(read(tmp_path / "out/predictions.json")) == ["camera.jpg"]
    for name, cause in {"phone.HEIC": "HEIC photograph", "clip.mp4": "video", "pages.tif": "several pages"}.items():
        assert cause in refusal(*command, folder / name)

    images[0]["file"] = "photos/moving.gif"
    images[1]["file"] = "photos/phone.HEIC"
    printed = sgg("convert", "json", data_set(tmp_path / "set.json", images), "--output", tmp_path / "copy.json")
    assert "only the first frame" in printed and "is a HEIC photograph" in printed
