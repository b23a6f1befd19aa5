"""MODEL.HUB_DETECTOR.TRAIN top and all, on tiny random detectors."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch
from helpers import (
    DETECTIONS,
    TRAIN,
    edited,
    identical,
    logged,
    metrics,
    photos,
    read,
    refusal,
    sgg,
    torchrun,
    weights,
)
from onnx_runs import assert_same_graph, run_onnx
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_hub import CLOSED_FAMILIES, save_closed_detector

from maskrcnn_benchmark import Experiment, InputError, Predictor
from maskrcnn_benchmark.data import transforms
from maskrcnn_benchmark.modeling.perception.per_object import HubDetector, open_trunk, perceptions

pytestmark = pytest.mark.xdist_group("trained_detector")

DETECTOR, PARTS = "MODEL.HUB_DETECTOR.NAME", "MODEL.HUB_DETECTOR.TRAIN"
TOKENS = ["MODEL.HUB_DETECTOR.TOKENS", True]
FLOAT32 = ["MODEL.HUB_DETECTOR.PRECISION", "float32"]
NMS = "MODEL.ROI_HEADS.NMS"
TOP, NETWORK = "detector.top.", "detector.network."
ANY_SCORE = ["MODEL.ROI_HEADS.SCORE_THRESH", 0]
NO_STEP = ["SOLVER.MAX_ITER", 0]
LEARNING = ["SOLVER.MAX_ITER", 12, "SOLVER.BASE_LR", 0.001, "SOLVER.LOG_PERIOD", 4, "SOLVER.CHECKPOINT_PERIOD", 9]
SOME = [("owlvit", "top"), ("owlvit", "all"), ("detr", "top"), ("detr", "all")]


def with_vit(hub):
    return ["MODEL.BACKBONE.CONV_BODY", f"timm/{hub}/vit", "MODEL.BACKBONE.IMAGE_SIZE", 64]


def cached_in(folder):
    return ["MODEL.FEATURE_CACHE.LIMIT_GB", 1, "MODEL.FEATURE_CACHE.DIR", folder]


def part(output, prefix):
    return {name.removeprefix(prefix): tensor for name, tensor in weights(output).items() if name.startswith(prefix)}


def assert_equal(first, second):
    assert first
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def boxes_of(graph):
    return [node.box for node in graph.objects]


@pytest.fixture(scope="module")
def hub(hub, tmp_path_factory):
    """A copy whose DETR has boxes around the image's centre. As it comes they touch no object, and so teach nothing."""
    folder = shutil.copytree(hub, tmp_path_factory.mktemp("near") / "hub")
    tensors = load_file(hub / "detr/model.safetensors")
    tensors["bbox_predictor.layers.2.weight"] *= 0.02
    tensors["bbox_predictor.layers.2.bias"] = torch.tensor([0.5, 0.5, 0.2, 0.2]).logit()
    save_file(tensors, folder / "detr/model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def run(shapes, hub):
    """The arguments of a run."""

    def arguments(output, family, parts, *more):
        return photos(shapes, hub, output, DETECTOR, hub / family, PARTS, parts, *FLOAT32, *ANY_SCORE, *more)

    return arguments


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    """The folder of a finished run, which is trained once."""

    @cache
    def folder(family, parts):
        output = tmp_path_factory.mktemp(f"{family}_{parts}")
        sgg("train", *run(output, family, parts, *LEARNING))
        return output

    return folder


@pytest.fixture(scope="module")
def photo(shapes):
    return shapes / "shapes/images/val_0000.png"


@pytest.mark.parametrize(("family", "parts"), [*SOME, ("owlv2", "top"), ("owlv2", "all")])
def test_it_learns_and_saves_only_what_it_trains(trained, hub, family, parts):
    output = trained(family, parts)
    losses = [logged(output, f"train/detector_{name}") for name in ("scores", "classes", "boxes")]
    assert sum(loss[12] for loss in losses) < 0.9 * sum(loss[4] for loss in losses)
    assert part(output, TOP)["class_rows"].any(1).all() and part(output, TOP)["box_shift"].any()

    network, pretrained = part(output, NETWORK), load_file(hub / family / "model.safetensors")
    assert bool(network) == (parts == "all")
    if parts == "all":
        changed = [name for name in network.keys() & pretrained.keys() if not network[name].equal(pretrained[name])]
        assert any("patch_embedding" in name or "input_projection" in name for name in changed)
        assert not [name for name in network if "text" in name]


@pytest.mark.parametrize("parts", ["top", "all"])
def test_a_closed_detector_learns_a_class_that_it_lacks(run, shapes, photo, parts, tmp_path):
    def a_square_at_the_centre(content):
        for image in content["images"]:
            image["boxes"][0], image["labels"][0] = [51, 51, 76, 76], content["object_classes"].index("square") + 1

    data = edited(shapes / "shapes/train.json", tmp_path / "train.json", a_square_at_the_centre)
    output = tmp_path / "run"
    settings = [*LEARNING, "TOP_LR_FACTOR", 1, "DATASETS.TRAIN", data]  # photos.yaml's factor is for 800 steps
    assert "cannot find" not in sgg("train", *run(output, "detr", parts, *settings))
    assert Predictor(output)(photo).objects[0].name == "square"
    predict = ["predict", "--weights", output, "--input", photo, "--no-pictures", "--output", tmp_path / "out"]
    assert "cannot find" not in sgg(*predict) + sgg(*predict, "--classes", "square", "unicorn")  # it came with that one
    assert "cannot find 1 of the 2 classes: dragon" in refusal(*predict, "--classes", "square", "dragon")


@pytest.mark.parametrize(("family", "has_features"), [("owlvit", False), ("owlvit", True), ("detr", True)])
def test_a_top_trains_from_the_cache_alone(run, hub, family, has_features, tmp_path, monkeypatch):
    settings = ["INPUT.HORIZONTAL_FLIP_PROB_TRAIN", 0.5, *([*TOKENS, *with_vit(hub)] if has_features else [])]
    sgg("train", *run(tmp_path / "plain", family, "top", *settings))
    settings += cached_in(tmp_path / "cache")
    sgg("train", *run(tmp_path / "cold", family, "top", *settings))
    loaders = [(HubDetector, "new_trunk"), (open_trunk, "_network"), (perceptions, "BoxAverager")]
    for module, name in [*loaders, (transforms, "read_image")]:
        monkeypatch.setattr(module, name, None)
    sgg("train", *run(tmp_path / "warm", family, "top", *settings))
    for name in ("cold", "warm"):
        identical(tmp_path / "plain", tmp_path / name)
        assert metrics(tmp_path / name) == metrics(tmp_path / "plain")


def test_a_trained_network_reads_nothing_stale_from_the_cache(run, hub, photo, tmp_path):
    settings = [*TOKENS, *with_vit(hub), "SOLVER.BASE_LR", 0.002, "SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 1]
    cached = cached_in(tmp_path / "cache")
    sgg("train", *run(tmp_path / "top", "owlvit", "top", *settings, *cached))
    graphs = []
    for name, more in (("plain", []), ("cached", cached)):
        sgg("train", *run(tmp_path / name, "owlvit", "all", *settings, *more))
        start = ["MODEL.WEIGHT", tmp_path / name]
        sgg("train", *run(tmp_path / f"{name}_top", "owlvit", "top", *settings, *more, *start))
        graphs.append(Predictor(tmp_path / name, overrides=dict(zip(more[::2], more[1::2], strict=True)))(photo))
    assert graphs[0] == graphs[1]
    for suffix in ("", "_top"):
        plain, with_cache = tmp_path / f"plain{suffix}", tmp_path / f"cached{suffix}"
        identical(plain, with_cache)
        assert metrics(plain) == metrics(with_cache)


@pytest.mark.parametrize(("family", "parts"), SOME)
def test_it_resumes_exactly(run, trained, family, parts, tmp_path):
    shutil.copy(trained(family, parts) / "model_0000009.pth", tmp_path)
    assert "at step 9" in sgg("train", "--skip-test", *run(tmp_path, family, parts, *LEARNING))
    identical(trained(family, parts), tmp_path)


@pytest.mark.parametrize(
    ("family", "parts"),
    [("owlv2", "all"), *(pytest.param(*each, marks=pytest.mark.slow) for each in [("detr", "all"), ("detr", "top")])],
)
def test_two_processes_train_alike(run, family, parts, tmp_path):
    settings = ["RH.CONTEXT_DROPOUT_RATE", 0, "SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.001]
    settings += ["MODEL.HUB_DETECTOR.TRUNK_LR_FACTOR", 1] if parts == "all" else []
    sgg("train", "--skip-test", *run(tmp_path / "one", family, parts, *settings))
    torchrun(2, TRAIN, "--skip-test", *run(tmp_path / "two", family, parts, *settings))
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=1e-4)


def assert_has_trained(output):
    assert all(tensor.isfinite().all() for tensor in weights(output).values())
    assert part(output, TOP)["class_rows"].any()


@pytest.mark.parametrize(("family", "parts"), SOME)
def test_it_trains_in_bfloat16(run, hub, family, parts, tmp_path):
    sgg("train", *run(tmp_path, family, parts, *TOKENS, *with_vit(hub), "DTYPE", "bfloat16"))
    assert_has_trained(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("family", CLOSED_FAMILIES)
def test_each_family_trains_whole_and_is_exported(run, photo, family, tmp_path):
    detector = save_closed_detector(tmp_path / "detector", family)
    sgg("train", "--skip-test", *run(tmp_path / "start", detector, "all", *NO_STEP))
    sgg("train", "--skip-test", *run(tmp_path / "run", detector, "all", "SOLVER.BASE_LR", 0.002))
    assert_has_trained(tmp_path / "run")
    before, after = part(tmp_path / "start", NETWORK), part(tmp_path / "run", NETWORK)
    assert sum(not after[name].equal(tensor) for name, tensor in before.items()) > len(before) / 4
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model")
    assert Predictor(tmp_path / "model")(photo) == Predictor(tmp_path / "run")(photo)


@pytest.mark.parametrize(("family", "parts"), SOME)
def test_it_is_tested_and_exported_as_trained(run, trained, photo, family, parts, tmp_path):
    output = trained(family, parts)
    sgg("export", "--weights", output, "--output", tmp_path / "model")
    assert Predictor(tmp_path / "model")(photo) == Predictor(output)(photo)
    sgg("test", *run(tmp_path / "tested", family, "none", "MODEL.WEIGHT", tmp_path / "model"))
    assert metrics(tmp_path / "tested") == metrics(output)
    sgg("test", "--task", "predcls", *run(tmp_path / "predcls", family, parts, "MODEL.WEIGHT", output))
    assert metrics(tmp_path / "predcls")["R@100"] > 0


@pytest.mark.parametrize(
    ("family", "parts"),
    [("owlvit", "top"), *(pytest.param(*each, marks=pytest.mark.slow) for each in [("owlv2", "all"), ("detr", "top")])],
)
def test_onnx_gives_the_models_graph(run, photo, family, parts, tmp_path):
    settings = [*TOKENS, "SOLVER.BASE_LR", 0.0005, NMS, 0.97 if family == "detr" else 0.2]
    sgg("train", "--skip-test", *run(tmp_path / "run", family, parts, *settings))
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model", "--onnx")
    predictor, image = Predictor(tmp_path / "run"), np.array(Image.open(photo).convert("RGB"))[:90]
    graph = predictor(image)
    assert graph.relations
    assert_same_graph(predictor, graph, *run_onnx(tmp_path / "model", image))


@pytest.mark.parametrize("parts", ["top", "all"])
def test_it_takes_names_that_it_never_saw(trained, photo, parts):
    output = trained("owlvit", parts)
    known = Predictor(output).vocabulary.objects
    graph = Predictor(output, classes=["kite", "dragon"])(photo)
    assert graph.objects and {node.name for node in graph.objects} <= {"kite", "dragon"}
    backwards = Predictor(output, classes=known[::-1])(photo)
    assert [node.name for node in backwards.objects] == [node.name for node in Predictor(output)(photo).objects]
    np.testing.assert_allclose(boxes_of(backwards), boxes_of(Predictor(output)(photo)), atol=1e-3)


@pytest.mark.parametrize("parts", ["top", "all"])
def test_fine_tuning_matches_the_rows_by_name(run, trained, shapes, parts, tmp_path):
    def swap_and_rename(content):
        first, second, *others, _ = content["object_classes"]
        content["object_classes"] = [second, first, *others, "kite"]

    data = edited(shapes / "shapes/train.json", tmp_path / "train.json", swap_and_rename)
    start = trained("owlvit", parts)
    settings = ["MODEL.WEIGHT", start, "DATASETS.TRAIN", data, "DATASETS.VAL", data, *NO_STEP]
    sgg("train", "--skip-test", *run(tmp_path / "run", "owlvit", "top", *settings))
    expected = part(start, "detector.")
    rows = expected["top.class_rows"]
    expected["top.class_rows"] = torch.cat([rows[[1, 0]], rows[2:-1], 0 * rows[-1:]])
    assert_equal(part(tmp_path / "run", "detector."), expected)


def test_a_run_keeps_the_parts_that_it_does_not_train(run, tmp_path):
    outputs = []
    for number, parts in enumerate(["none", "top", "none", "all", "top"]):
        start = ["MODEL.WEIGHT", outputs[-1]] if outputs else []
        outputs.append(tmp_path / str(number))
        sgg("train", "--skip-test", *run(outputs[-1], "owlvit", parts, *start))
    without, top, frozen, whole, top_again = outputs
    assert not part(without, "detector.") and not part(frozen, NETWORK)
    assert_equal(part(frozen, TOP), part(top, TOP))
    assert_equal(part(top_again, NETWORK), part(whole, NETWORK))
    for before, after in ((frozen, whole), (whole, top_again)):
        old, new = part(before, TOP), part(after, TOP)
        assert not new["class_rows"].equal(old["class_rows"])
        torch.testing.assert_close(new["of_token.weight"], old["of_token.weight"], atol=0.02, rtol=0)


@pytest.mark.parametrize("parts", ["top", "all"])
def test_a_later_stage_keeps_the_first_ones_detector(run, parts, tmp_path):
    method = ["RH.STAGES.NAME", "bpl_sa", "RH.STAGES.BPL_SA.KEPT_RELATIONS", 10]
    sgg("train", *run(tmp_path, "owlvit", parts, *method))
    assert_has_trained(tmp_path)
    assert_equal(part(tmp_path, "detector."), part(tmp_path / "stages/cross_entropy", "detector."))


@pytest.mark.parametrize("parts", ["top", "all"])
def test_the_training_belongs_to_one_detectors_weights(trained, hub, photo, parts, tmp_path):
    def predicted(name, *more):
        arguments = ["--weights", trained("owlvit", parts), "--input", photo, "--output", tmp_path / name]
        printed = sgg("predict", *arguments, "--no-pictures", *more)
        return printed, read(tmp_path / name / "predictions.json")

    moved = shutil.copytree(hub / "owlvit", tmp_path / "copy")
    (moved / "config.json").write_text((moved / "config.json").read_text() + "\n")  # so it is another revision
    printed, graphs = predicted("moved", DETECTOR, moved)
    assert "has other weights" not in printed and graphs == predicted("same")[1]
    assert "has other weights" in predicted("other", DETECTOR, hub / "owlv2")[0]

    found = [
        Predictor(start, overrides={DETECTOR: hub / "owlv2"})(photo)
        for start in (trained("owlvit", parts), trained("owlvit", "none"))
    ]
    assert sorted(boxes_of(found[0])) == sorted(boxes_of(found[1]))


def test_detections_from_a_file_train_no_detector(run, trained, tmp_path):
    for parts in ("none", "top"):
        sgg("train", *run(tmp_path / parts, "owlvit", parts, *DETECTIONS, *TOKENS))
    identical(tmp_path / "none", tmp_path / "top")
    assert not part(tmp_path / "top", "detector.")
    sgg("test", *run(tmp_path / "tested", "owlvit", "top", *DETECTIONS, "MODEL.WEIGHT", trained("owlvit", "top")))
    assert metrics(tmp_path / "tested")["R@100"] > 0


def test_resuming_with_other_parts_is_refused(run, trained, tmp_path):
    shutil.copy(trained("owlvit", "top") / "model_0000009.pth", tmp_path)
    assert "TRAIN was top and is now all" in refusal("train", *run(tmp_path, "owlvit", "all", *LEARNING))


@pytest.mark.parametrize(("family", "parts"), [("owlvit", "none"), *SOME])
def test_a_model_that_reads_no_features_gives_the_detectors_tokens(trained, photo, family, parts):
    predictor = Predictor(trained(family, parts), overrides={NMS: 1})
    found = predictor(photo, features=True)
    assert found == predictor(photo)
    assert found.object_features.shape == (8, 16) and len(np.unique(found.object_features, axis=0)) == 8

    objects = [[0, 0, 30, 30], found.objects[0].box, [0, 0, 30, 30]], ["disc"] * 3
    given = predictor(photo, *objects, features=True)
    assert given == predictor(photo, *objects) and given.object_features.shape == (3, 16)
    np.testing.assert_array_equal(given.object_features[0], given.object_features[2])
    if family == "owlvit":  # the boxes of this DETR are all alike
        np.testing.assert_array_equal(given.object_features[1], found.object_features[0])


def test_features_are_written_and_their_absence_is_named(trained, shapes, photo, tmp_path):
    predict = ["predict", "--weights", trained("owlvit", "top"), "--no-pictures", "--features"]
    assert "features are empty" not in sgg(*predict, "--input", photo, "--output", tmp_path / "photo")
    [file] = (tmp_path / "photo/features").iterdir()
    [graph] = read(tmp_path / "photo/predictions.json").values()
    assert np.load(file)["objects"].shape == (len(graph["bbox"]), 16)

    def without_files(content):
        for image in content["images"]:
            del image["file"]

    data = edited(shapes / "shapes/test.json", tmp_path / "boxes.json", without_files)
    unmoved = shutil.copy(shapes / "shapes/test.json", tmp_path / "moved.json")  # its images are not beside it
    for name, source in (("no_files", data), ("lost_files", unmoved)):
        printed = sgg(*predict, "--task", "predcls", "--input", source, "--output", tmp_path / name)
        assert printed.count("features are empty") == 1


def test_raw_outputs_refuse_tokens_for_only_some_images(run, shapes, tmp_path):
    sgg("train", "--skip-test", "--task", "predcls", *run(tmp_path / "run", "owlvit", "none", *NO_STEP))
    data = edited(
        shapes / "shapes/test.json", tmp_path / "some.json", lambda content: content["images"][-1].pop("file")
    )
    lab = Experiment(weights=tmp_path / "run", overrides={"TEST.IMS_PER_BATCH": 1})
    with pytest.raises(InputError, match="only some of those are there"):
        lab.write_outputs(tmp_path / "outputs.h5", data)


@pytest.mark.cuda
@pytest.mark.parametrize(("family", "parts"), SOME)
def test_it_trains_in_float16_on_a_gpu(run, hub, photo, family, parts, tmp_path):
    settings = [*TOKENS, *with_vit(hub), "MODEL.DEVICE", "cuda", "DTYPE", "float16", "SOLVER.MAX_ITER", 12]
    sgg("train", *run(tmp_path, family, parts, *settings, "SOLVER.IMS_PER_BATCH", 2, *cached_in(tmp_path / "cache")))
    assert_has_trained(tmp_path)
    assert Predictor(tmp_path, overrides={"MODEL.DEVICE": "cuda"}, classes=["disc", "unicorn"])(photo).objects


@pytest.mark.cuda
@pytest.mark.parametrize(("family", "parts"), [("owlvit", "none"), *SOME])
def test_a_gpu_sees_a_batch_in_one_pass(run, hub, family, parts, tmp_path):
    passes = []

    def note(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3 and inputs[0].any():  # not a blank trial
            passes.append(len(inputs[0]))

    settings = [*TOKENS, *with_vit(hub), "MODEL.DEVICE", "cuda", "SOLVER.MAX_ITER", 1]
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        sgg("train", "--skip-test", *run(tmp_path, family, parts, *settings))
    assert passes == [4, 4]  # the detector and the backbone
