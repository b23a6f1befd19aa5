"""`sgg predict --masks`. A tiny random SAM shows where the pixels go, and the real one that the masks are right."""

import sys

import numpy as np
import pytest
import torch
import transformers
from helpers import NO_PIXELS, photos, read, refusal, sgg, tiny, write
from media_files import write_clip
from PIL import ExifTags, Image, ImageDraw
from pycocotools import mask as coco
from tiny_hub import save_tiny_sam

from maskrcnn_benchmark.drawing.graphs import draw_likely
from maskrcnn_benchmark.modeling import sam
from maskrcnn_benchmark.modeling.perception.per_object import int8
from maskrcnn_benchmark.structures import masks
from maskrcnn_benchmark.structures.named_graph import NamedGraph, SceneObject

pytestmark = pytest.mark.xdist_group("predict_masks")

CPU = torch.device("cpu")
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)).resize((120, 80))
BOXES = [[10, 10, 40, 40], [12, 45, 70, 77]]


@pytest.fixture(scope="module")
def tiny_sam(tmp_path_factory):
    return save_tiny_sam(tmp_path_factory.mktemp("sam"))


@pytest.fixture(scope="module")
def given_boxes_model(shapes, tmp_path_factory):
    """It reads no pixels."""
    output = tmp_path_factory.mktemp("run")
    sgg("train", "--skip-test", *tiny(shapes, output, *NO_PIXELS))
    return output


@pytest.fixture(scope="module")
def detecting_model(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    sgg("train", "--skip-test", *photos(shapes, hub, output))
    return output


@pytest.fixture
def command(tiny_sam, tmp_path):
    def arguments(weights, given, *more):
        files = ["--weights", weights, "--input", given, "--output", tmp_path / "out"]
        return ["predict", *files, "--masks", "--mask-model", tiny_sam, *more]

    return arguments


def listed(folder, files):
    image = {"width": 120, "height": 80, "boxes": BOXES, "labels": ["disc", "square"]}
    return write(folder / "given.json", {"images": [image | {"id": file, "file": file} for file in files]})


def transformers_logits(folder, image, boxes):
    processor = transformers.SamProcessor(transformers.SamImageProcessor.from_pretrained(folder))
    inputs = processor(image, input_boxes=[(np.array(boxes) + np.array([0, 0, 1, 1])).tolist()], return_tensors="pt")
    with torch.no_grad():
        output = transformers.SamModel.from_pretrained(folder)(**inputs, multimask_output=False)
    return output.pred_masks[0, :, 0].numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("size", "filled"), [((160, 100), (1, 0.625)), ((200, 500), (0.4, 1))])
def test_the_logits_are_those_of_transformers(size, filled, device, tiny_sam, monkeypatch):
    """It resizes with another library, whose pixels may differ by a level."""
    monkeypatch.setattr(int8, "is_supported", lambda: False)
    monkeypatch.setattr(sam, "_mask", lambda *arguments: arguments)
    image = NOISE.resize(size)
    found = sam.Segmenter(str(tiny_sam), torch.device(device))(image, np.array(BOXES, float))
    for (logits, share, _, _), expected in zip(found, transformers_logits(tiny_sam, image, BOXES), strict=True):
        assert share == filled and np.abs(logits - expected).mean() < 0.03 * np.abs(expected).mean()


def test_the_logits_are_enlarged_to_the_image():
    """The image covers the upper half of the map, at 10 pixels a cell. A logit is the distance from an edge."""
    rows, columns = np.indices((40, 40)) + 0.5
    for logits, box in ((columns - 13, [130, 0, 270, 200]), (7 - rows, [0, 0, 400, 70])):
        mask = sam._mask(logits.clip(-2, 2), (1.0, 0.5), (400, 200), np.zeros(4))
        assert mask["size"] == [200, 400] and coco.toBbox(mask).tolist() == box and masks.area(mask) == box[2] * box[3]


def test_attention_in_parts_is_transformers_attention(tiny_sam):
    pixels = torch.randn(1, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    network = transformers.SamModel.from_pretrained(tiny_sam)
    expected = network.get_image_embeddings(pixels)
    torch.testing.assert_close(sam._Encoder(network.vision_encoder)(pixels)[0], expected, atol=1e-3, rtol=0)


def test_a_box_in_which_nothing_is_found_is_its_own_mask():
    mask = sam._mask(np.full((40, 40), -5.0), (1.0, 0.5), (120, 60), np.array([10, 20, 41, 31]))
    assert masks.area(mask) == 31 * 11 and coco.toBbox(mask).tolist() == [10, 20, 31, 11]
    thin = sam._mask(np.full((40, 40), -5.0), (1.0, 0.5), (120, 60), np.array([1.5, 20, 2.5, 31]))
    assert coco.toBbox(thin).tolist() == [1, 20, 2, 11]


def test_turned_photographs_and_frames_have_the_masks_of_what_is_shown(command, detecting_model, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    NOISE.save(folder / "upright.png")
    NOISE.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    write_clip(folder / "clip.mp4", range(2))
    sgg(*command(detecting_model, folder, "--no-pictures"))
    found = read(tmp_path / "out/predictions.json")
    assert found["turned.png"]["masks"] == found["upright.png"]["masks"]
    for name, size in (("upright.png", [80, 120]), ("clip.mp4@0.000", [64, 96])):
        assert found[name]["bbox"] and [mask["size"] for mask in found[name]["masks"]] == [size] * len(
            found[name]["bbox"]
        )


def test_sgg_score_reads_them(command, detecting_model, tmp_path):
    """The truth is the output's best relation, between its own masks."""
    NOISE.save(tmp_path / "a.png")
    sgg(*command(detecting_model, tmp_path / "a.png", "--no-pictures"))
    found = read(tmp_path / "out/predictions.json")["a.png"]
    image = {"id": "a.png", "width": 120, "height": 80, "masks": found["masks"], "boxes": found["bbox"]}
    image |= {"labels": found["bbox_labels"], "relations": [[*found["rel_pairs"][0], found["rel_labels"][0]]]}
    truth = write(tmp_path / "truth.json", read(tmp_path / "out/classes.json") | {"images": [image]})
    files = ["--ground-truth", truth, "--predictions", tmp_path / "out/predictions.json"]
    sgg("score", *files, "--task", "sgdet", "--masks", "--output", tmp_path / "result.json")
    assert read(tmp_path / "result.json")["metrics"]["R@20"] == 1


def test_given_boxes_no_boxes_a_damaged_file_and_going_on(command, given_boxes_model, tiny_sam, tmp_path):
    NOISE.save(tmp_path / "b.png")
    (tmp_path / "a.png").write_bytes(b"")
    content = read(listed(tmp_path, ["a.png", "b.png"]))
    content["images"].append({"id": "none", "file": "b.png", "boxes": [], "labels": []})
    given = write(tmp_path / "given.json", content)
    assert "a.png: cannot be read as an image: it is empty" in refusal(*command(given_boxes_model, given))
    expected = sam.Segmenter(str(tiny_sam), CPU)(NOISE, np.array(BOXES, float))
    assert {key: entry["masks"] for key, entry in read(tmp_path / "out/predictions.json").items()} == {
        "b.png": expected,
        "none": [],
    }
    NOISE.save(tmp_path / "a.png")
    sgg(*command(given_boxes_model, given))
    found = read(tmp_path / "out/predictions.json")
    assert found["a.png"]["masks"] == found["b.png"]["masks"] == expected


def test_a_picture_tints_the_mask_of_each_shown_object():
    """Only the object with id 1 is shown. Its mask is the top right corner, and its colour blue."""
    rows, columns = np.indices((80, 120))
    both = [masks.of_pixels(columns < 30), masks.of_pixels((columns >= 90) & (rows < 20))]
    graph = NamedGraph(120, 80, (SceneObject("disc", 1.0, (90, 0, 119, 19), id=1),), ())
    figure = draw_likely(graph, Image.new("RGB", (120, 80), "white"), 20, both)
    pixels = np.asarray(figure.axes[0].images[0].get_array())
    assert np.array_equal(pixels[..., 0] < pixels[..., 2], (columns >= 90) & (rows < 20))


def test_masks_replace_an_output_without_any_and_are_in_a_picture_that_is_drawn_again(
    command, given_boxes_model, tmp_path
):
    NOISE.save(tmp_path / "a.png")
    given, picture = listed(tmp_path, ["a.png"]), tmp_path / "out/pictures/a.jpg"
    sgg("predict", "--weights", given_boxes_model, "--input", given, "--output", tmp_path / "out")
    without_masks = picture.read_bytes()
    sgg(*command(given_boxes_model, given))
    with_masks = picture.read_bytes()
    picture.unlink()
    sgg(*command(given_boxes_model, given))
    assert picture.read_bytes() == with_masks != without_masks
    [earlier] = (tmp_path / "out/earlier").glob("*/predictions.json")
    assert "masks" not in read(earlier)["a.png"]


def test_what_is_missing_is_said_before_any_work(command, given_boxes_model, hub, tmp_path, monkeypatch):
    given = listed(tmp_path, ["a.png"])
    NOISE.save(tmp_path / "a.png")
    assert "SAM model" in refusal(*command(given_boxes_model, given, "--mask-model", hub / "text"))
    content = read(given)
    del content["images"][0]["file"]
    assert "needs a 'file'" in refusal(*command(given_boxes_model, write(tmp_path / "bare.json", content)))
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    assert 'pip install ".[masks]"' in refusal(*command(given_boxes_model, given))
    assert not list(tmp_path.glob("out/[!.]*"))


@pytest.mark.slow
def test_the_real_sam_finds_drawn_shapes(given_boxes_model, tmp_path):
    """Each fills at most 79% of its box. The photograph is large, and stored on its side."""
    size, image = (3000, 2000), Image.new("RGB", (3000, 2000), "#dddddd")
    true_masks = []
    for method, points, colour in [
        ("ellipse", [200, 300, 1100, 1200], "red"),
        ("polygon", [1400, 1800, 2800, 1800, 2500, 600], "blue"),
        ("ellipse", [1300, 100, 1900, 400], "green"),
    ]:
        inside = Image.new("1", size)
        getattr(ImageDraw.Draw(inside), method)(points, fill=1)
        image.paste(colour, mask=inside)
        true_masks.append(masks.of_pixels(np.asarray(inside) > 0))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    boxes = masks.boxes_around(true_masks) - [0, 0, 1, 1]
    entry = {"id": "a", "file": "a.jpg", "annotated_as": "shown", "boxes": boxes.tolist(), "labels": ["disc"] * 3}
    given = write(tmp_path / "given.json", {"images": [entry]})
    sgg("predict", "--weights", given_boxes_model, "--input", given, "--output", tmp_path / "out", "--masks")
    found = read(tmp_path / "out/predictions.json")["a"]["masks"]
    assert masks.iou(true_masks, found).diagonal().min() > 0.97
