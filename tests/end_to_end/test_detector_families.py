"""Each family of transformers' detectors, on tiny random ones, against its own image processor."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from figures import TWO_STEPS, fix_weights, training_figures
from helpers import photos, read, refusal, sgg, write
from PIL import Image
from tiny_hub import CLOSED_FAMILIES, DETR_CLASSES, save_closed_detector

from maskrcnn_benchmark.modeling.perception.per_object.closed_trunk import ClosedTrunk, widths
from maskrcnn_benchmark.modeling.perception.per_object.open_trunk import OpenTrunk
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser
from maskrcnn_benchmark.modeling.perception.per_object.selection import best_classes
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec

pytest_plugins = ["figures"]
pytestmark = pytest.mark.xdist_group("hub")

DETECTOR = "MODEL.HUB_DETECTOR.NAME"


def network_of(folder, kind=ClosedTrunk):
    spec = HubDetectorSpec(str(folder), ("{}",), (), 0, 0.0, 0.5, 10, True)
    return kind(spec, DETR_CLASSES, torch.device("cpu"), None)


def noise(width, height):
    """Every other filter gives other pixels."""
    return np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8)


@torch.no_grad()
def run(network, image):
    """The pixels that it prepares, and its candidates."""
    prepared = []
    [normalise] = [module for module in network.modules() if isinstance(module, Normaliser)]
    hook = normalise.register_forward_hook(lambda module, inputs, pixels: prepared.append(pixels))
    candidates = network([torch.tensor(image)]).rows(0)
    hook.remove()
    return prepared[0], candidates


def prepared_by(processor, image):
    return processor(Image.fromarray(image), return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("family", CLOSED_FAMILIES)
@torch.no_grad()
def test_a_closed_detector_sees_and_finds_what_its_own_code_does(family, tmp_path):
    network = network_of(save_closed_detector(tmp_path, family))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    for size in [(200, 150), (141, 211), (50, 50)]:
        pixels, candidates = run(network, noise(*size))
        torch.testing.assert_close(pixels, prepared_by(processor, noise(*size)), atol=0.03, rtol=0)  # it rounds

    output = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)(pixel_values=pixels)
    [found] = processor.post_process_object_detection(output, threshold=0)
    labels, scores = best_classes(candidates)
    ours, theirs = scores.argmax(), found["scores"].argmax()
    assert labels[ours] == found["labels"][theirs] + 1
    torch.testing.assert_close(scores[ours], found["scores"][theirs])
    assert (candidates.boxes - found["boxes"][theirs]).abs().amax(1).min() < 1e-5
    assert candidates.tokens.shape == (12, widths(str(tmp_path))[0])


@pytest.mark.parametrize(("family", "tolerance"), [("Yolos", 0), ("Detr", 2)])
def test_the_size_of_any_image(family, tolerance, tmp_path):
    network = network_of(save_closed_detector(tmp_path, family))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    for width, height in np.random.default_rng(0).integers(100, 240, (100, 2)):
        image = noise(width, height)
        ours, theirs = run(network, image)[0].shape, prepared_by(processor, image).shape
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("family", "size"), [("owlvit", (200, 150)), ("owlvit", (30, 50)), ("owlv2", (30, 50))])
def test_an_open_detector_sees_what_its_own_code_does(hub, family, size):
    image = noise(*size) // 2 + 64  # bicubic filters overshoot, and the library clips between its two passes
    theirs = prepared_by(transformers.AutoImageProcessor.from_pretrained(hub / family), image)
    torch.testing.assert_close(run(network_of(hub / family, OpenTrunk), image)[0], theirs, atol=0.03, rtol=0)


def test_rf_detr_trains_on_its_tokens(shapes, fixed_hub, assert_as_expected, tmp_path):
    detector = fix_weights(save_closed_detector(tmp_path / "detector", "RfDetr"))
    settings = [DETECTOR, detector, "MODEL.HUB_DETECTOR.TOKENS", True, *TWO_STEPS]
    sgg("train", *photos(shapes, fixed_hub, tmp_path / "run", *settings))
    other_size = photos(shapes, fixed_hub, tmp_path / "other", *settings, "MODEL.HUB_DETECTOR.IMAGE_SIZE", 72)
    assert "MODEL.HUB_DETECTOR.IMAGE_SIZE 72" in refusal("train", *other_size)
    assert_as_expected(training_figures(tmp_path / "run"))


@pytest.mark.parametrize("setting", [{"pad_size": {"height": 100, "width": 100}}, {"do_rescale": False}])
def test_a_processor_that_does_something_else_is_refused(shapes, hub, setting, tmp_path):
    file = shutil.copytree(hub / "detr", tmp_path / "detector") / "preprocessor_config.json"
    write(file, read(file) | setting)
    assert "not supported" in refusal("train", *photos(shapes, hub, tmp_path / "run", DETECTOR, file.parent))
