"""Our operators against the libraries', and against cases worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read
from torch import nn
from torchvision.ops import box_iou, roi_align

from maskrcnn_benchmark.modeling.heads.bgnn import confidence_loss
from maskrcnn_benchmark.modeling.heads.shared.trees import grow_trees
from maskrcnn_benchmark.modeling.layers.fourier import FourierConvolution, SmallConvolution
from maskrcnn_benchmark.modeling.layers.labels import late_nms
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear, RunningMean
from maskrcnn_benchmark.modeling.perception.backbones.bodies import PixelFormat, ResNetShape, resnet_body
from maskrcnn_benchmark.modeling.perception.box_mlp import Pooling
from maskrcnn_benchmark.modeling.perception.faster_rcnn.box_head import BoxHead
from maskrcnn_benchmark.modeling.perception.faster_rcnn.box_operators import BoxCoder, nms, nms_at_once
from maskrcnn_benchmark.modeling.perception.faster_rcnn.rpn import cell_anchors
from maskrcnn_benchmark.modeling.perception.objects import annotated_objects, detected_objects
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import DetectionFilter, FasterRCNNSpec
from maskrcnn_benchmark.modeling.relation.pairs import InferencePairs
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs, with_targets
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.objects import Segments
from maskrcnn_benchmark.structures.prediction import Detections

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_boxes(count):
    corners = torch.rand(count, 2) * 90 - 15
    return torch.cat([corners, corners + torch.rand(count, 2) ** 2 * 60], 1)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_as_sets_of_pixels(seed):
    def pixels(box):
        return {(x, y) for x in range(int(box[0]), int(box[2]) + 1) for y in range(int(box[1]), int(box[3]) + 1)}

    rng = np.random.default_rng(seed)
    for a, b in np.sort(rng.integers(-3, 14, (10, 2, 2, 2)), axis=2).reshape(10, 2, 4).astype(np.float32):
        for first, second in ((a, b), (torch.from_numpy(a), torch.from_numpy(b))):
            both, either = pixels(a) & pixels(b), pixels(a) | pixels(b)
            assert (box_ops.area(first), box_ops.intersection(first, second)) == (len(pixels(a)), len(both))
            assert float(box_ops.iou(first, second)) == pytest.approx(len(both) / len(either))
            assert box_ops.enclosing(first, second).tolist() == [*np.min([*either], 0), *np.max([*either], 0)]
            assert pixels(box_ops.mirror(first, 10)) == {(9 - x, y) for x, y in pixels(a)}
            inside = pixels(a) & pixels([0, 0, 9, 7])
            assert not inside or pixels(box_ops.clip(first, 10, 8)) == inside


def test_box_arithmetic():
    a, b, exclusive = random_boxes(50), random_boxes(50), torch.tensor([0, 0, 1, 1])
    torch.testing.assert_close(box_ops.iou(a[:, None], b[None]), box_iou(a + exclusive, b + exclusive))
    np.testing.assert_allclose(
        box_ops.iou(a.numpy(), b.numpy()), box_ops.iou(box_ops.mirror(a, 99), box_ops.mirror(b, 99)), atol=1e-5
    )
    coder = BoxCoder((10, 10, 5, 5))
    torch.testing.assert_close(coder.decode(coder.encode(a, b), b)[:, 0], a, atol=1e-3, rtol=0)
    assert coder.encode(torch.tensor([[0.0, 0, 19, 9]]), torch.tensor([[0.0, 0, 9, 9]]))[0].tolist() == pytest.approx(
        [5, 0, 5 * math.log(2), 0]
    )


def test_roi_align_and_its_gradient_are_torchvisions():
    maps = [[torch.randn(side, side + 3, 4, requires_grad=True) for side in sides] for sides in ((16, 8), (12, 6))]
    boxes, images = random_boxes(40), torch.arange(2).repeat_interleave(20)
    scales = (0.25, 0.125)
    actual = Pyramid(maps, scales).pool_all_levels(boxes, images, 3, 2)
    by_image = []
    for levels, image_boxes in zip(maps, boxes.split(20), strict=True):
        by_level = [
            roi_align(level.permute(2, 0, 1)[None], [image_boxes], 3, scale, 2)
            for level, scale in zip(levels, scales, strict=True)
        ]
        by_image.append(torch.cat(by_level, 1))
    expected = torch.cat(by_image)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(pooled.square().sum(), maps[1]) for pooled in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("side", [1, 2, 4, 7])
@pytest.mark.parametrize("count", [0, 5])
def test_the_small_convolution_is_torchs(side, count):
    layer, maps = SmallConvolution(6, 4, side), torch.randn(count, 6, side, side)
    torch.testing.assert_close(
        FourierConvolution(layer)(maps), nn.functional.conv2d(maps, layer.weight, layer.bias, padding=1)
    )


def test_anchors_are_upstreams():
    manifest = read(REFERENCE / "models/manifests/detector.json")
    expected = [
        np.reshape(manifest[f"rpn.anchor_generator.cell_anchors.{level}"]["values"], (4, 4)) for level in range(5)
    ]
    ratios = (0.23232838, 0.63365731, 1.28478321, 3.15089189)
    actual = cell_anchors((4, 8, 16, 32, 64), (32, 64, 128, 256, 512), ratios)
    np.testing.assert_array_equal(actual, expected)


def test_imagenet_weights_give_timms_features_from_bgr_pixels(monkeypatch):
    timm = pytest.importorskip("timm")
    source = timm.create_model("resnet50.tv_in1k", zero_init_last=False).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: source)
    mean = (102.9801, 115.9465, 122.7717)
    body = resnet_body(
        ResNetShape("R-50", 1, 64, 64, 256, False), PixelFormat((2, 1, 0), mean, (1, 1, 1)), True
    ).module.eval()
    rgb = torch.rand(1, 3, 128, 128) * 255
    timm_mean, timm_std = (torch.tensor(source.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        expected = source.forward_intermediates(
            (rgb / 255 - timm_mean) / timm_std, indices=[1], intermediates_only=True
        )[0]
        actual = body(rgb.flip(1) - torch.tensor(mean)[:, None, None])[0]
    # The zero padding means a slightly different colour to each, so only the inside is equal.
    torch.testing.assert_close(actual[..., 6:-6, 6:-6], expected[..., 6:-6, 6:-6], atol=1e-4, rtol=1e-4)


def test_normalised_linear_is_a_linear_map_and_a_batch_norm():
    layer = NormalisedLinear(5, 3)
    reference = nn.Sequential(layer.linear, nn.BatchNorm1d(3, momentum=None))
    mix = torch.randn(20, 3)
    for _ in range(3):
        rows = torch.randn(20, 5) + 4
        outputs = layer(rows), reference(rows)
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
        gradients = [torch.autograd.grad((output * mix).sum(), layer.linear.weight) for output in outputs]
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)
    layer(rows[:0])
    layer(rows[:1])
    torch.testing.assert_close(layer.eval()(rows), reference.eval()(rows), atol=1e-4, rtol=0)


def test_a_running_mean_averages_until_its_momentum_takes_over():
    mean, seen = RunningMean(1, momentum=0.4), []
    for rows in ([2.0, 4.0], [], [5.0], [9.0]):
        mean.update(torch.tensor(rows)[:, None])
        seen.append(mean.mean.item())
    assert seen == pytest.approx([3, 3, 4, 6])


def test_the_cap_per_class_keeps_the_earliest_and_ties_pass_the_cap_per_image():
    proposals = torch.tensor([[20.0 * n, 0, 20 * n + 9, 9] for n in range(4)])
    logits = torch.tensor([[0, 1.0], [0, 1.0], [0, 0.5], [0, 3.0]])
    keep = DetectionFilter(0.01, 0.3, per_class=3, per_image=1, one_class_per_proposal=True)
    head = BoxHead(1, 2, FasterRCNNSpec(None, Pooling(1, 1), 1, (1, 1, 1, 1), None, keep, False))
    found = head.select(
        proposals.repeat(2, 1),
        Segments.of([4, 0, 4], CPU),
        logits.repeat(2, 1),
        torch.zeros(8, 8),
        torch.full((3, 2), 100),
    )
    assert (found.segments.counts, found.boxes.tolist()) == ((2, 0, 2), proposals[:2].tolist() * 2)


@pytest.mark.parametrize("most", [1000, 40])
def test_the_gpus_way_of_grouping_nms_gives_the_cpus_result(most):
    boxes, scores, groups = random_boxes(300), torch.rand(300), torch.randint(0, 1800, (5,)).repeat(60)
    survives = nms(boxes, scores, groups, 0.1)
    assert 0 < survives.sum() < 300
    at_once = nms_at_once(boxes + torch.tensor([0, 0, 1, 1]), scores, groups, 0.1, most)
    assert sorted(at_once.tolist()) == survives.nonzero()[:, 0].tolist()


def test_late_nms_gives_an_overlapping_box_its_second_choice():
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 19], [0, 0, 9, 9]])[:, None].expand(
        -1, 3, -1
    )  # an IoU of exactly 0.5
    logits = torch.tensor([[0.1, 0.6, 0.3], [0.1, 0.8, 0.1], [0.5, 0.3, 0.2]]).log()
    assert late_nms(logits, boxes, Segments.of([2, 0, 1], CPU), 0.5).tolist() == [2, 1, 1]


def test_a_tree_by_hand():
    # Row 1 has the best mean, and takes 2 and then 0. Object 3 hangs from 2. Sigmoids of these logits underflow.
    logits = np.array([[0, 0, 0, 0], [5, 0, 9, 1], [0, 0, 0, 3], [0, 0, 0, 0]]) - 200.0
    parent, is_right, depth = grow_trees(np.stack([logits, logits]), np.array([1, 4]))
    assert (parent.tolist(), is_right.tolist(), depth.tolist()) == ([-1, 3, -1, 2, 3], [0, 1, 0, 0, 0], [0, 2, 0, 1, 2])


def test_bgnns_confidence_loss_by_hand():
    # At logit 0 every focal term is 0.2 * 0.25 * ln 2. Two of four pairs are related; an ignored one has no class term.
    loss = confidence_loss(torch.zeros(4, 3), torch.zeros(4, 1), torch.tensor([2, 0, 0, -1]), 0.2, 2.0)
    assert loss.item() == pytest.approx(0.05 * math.log(2) * (0.8 * 4 + 0.2 * 9 / 4) / 3)


TRUE_BOXES = np.float32([[0, 0, 19, 19], [40, 0, 59, 19], [45, 5, 70, 30]])
SAMPLE = Sample("1", (100, 100), None, TRUE_BOXES, np.array([1, 2, 1]), np.array([[0, 1, 3]]), seed=(0,))
RULE = TrainingPairs(100, 0.25, True, 4, 0.5, require_overlap=False, prefer_confident=False)


def rows_of(pairs):
    return sorted(torch.stack([pairs.subjects, pairs.objects, pairs.targets], 1).tolist())


def test_pairs_of_given_boxes():
    batch = Batch((SAMPLE, SAMPLE))
    objects = with_targets(annotated_objects(batch, 3, CPU, with_labels=True), batch, 0.5)
    assert rows_of(RULE(batch, objects))[6:] == [[3, 4, 3], [3, 5, 0], [4, 3, 0], [4, 5, 0], [5, 3, 0], [5, 4, 0]]
    assert replace(RULE, budget=4)(batch, objects).targets.tolist() == [3, 0, 0, 0] * 2


def test_pairs_of_detections():
    # Two detections of box 0, one of box 1, and one of nothing. Their predicted labels play no part.
    boxes = np.float32([[0, 0, 19, 19], [0, 0, 19, 32], [40, 0, 59, 19], [80, 80, 99, 99]])
    sample = replace(SAMPLE, detections=Detections(boxes, np.full(4, 2), np.float32([0.9, 0.2, 0.8, 0.7])))
    batch = Batch((sample,))
    objects = with_targets(detected_objects(batch, [sample.detections], 3, CPU), batch, 0.5)
    assert objects.targets.tolist() == [1, 1, 2, 0]
    assert rows_of(RULE(batch, objects)) == [[0, 1, 0], [0, 2, 3], [1, 0, 0], [1, 2, 3], [2, 0, 0], [2, 1, 0]]
    assert rows_of(replace(RULE, require_overlap=True)(batch, objects)) == [[0, 1, 0], [0, 2, 3], [1, 0, 0], [1, 2, 3]]

    one = replace(RULE, per_relation=1)
    draws = [rows_of(one(Batch((replace(sample, seed=(seed,)),)), objects)) for seed in range(600)]
    assert {len(rows) for rows in draws} == {5}  # the other match is not background either
    assert np.mean([[0, 2, 3] in rows for rows in draws]) == pytest.approx(1 / (1 + 20 / 33), abs=0.05)

    best = InferencePairs(require_overlap=False, limit=2, shortlist=0)(objects, None)
    assert (best.subjects.tolist(), best.objects.tolist()) == ([0, 2], [2, 0])
    # 0.9 * 0.2 * 1.02 for the overlapping pair beats 0.9 * 0.8 * 0.02, unless FREQ all but rules it out.
    share = torch.ones(4, 4).index_put((torch.tensor(1), torch.tensor([0, 2])), torch.tensor(0.05))
    share[2, 0] = 0.9
    best = InferencePairs(require_overlap=False, limit=0, shortlist=2)(objects, lambda _: share)
    assert (best.subjects.tolist(), best.objects.tolist()) == ([0, 0], [1, 2])
