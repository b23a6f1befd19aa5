"""Detectors, backbones and text encoders of the Hugging Face Hub, on tiny random ones."""

import http.server
import shutil
import threading

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
import transformers
from figures import TWO_STEPS, logged_figures, training_figures
from helpers import (
    DETECTIONS,
    NO_PIXELS,
    SCR,
    TASKS,
    TRAIN,
    edited,
    identical,
    metrics,
    photos,
    read,
    refusal,
    sgg,
    tiny,
    torchrun,
    weights,
    write,
)
from PIL import Image
from torchvision.ops import batched_nms

from maskrcnn_benchmark import InputError, Predictor
from maskrcnn_benchmark.data import transforms
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.modeling.heads.base import HEADS
from maskrcnn_benchmark.modeling.perception.backbones.timm_bodies import timm_body
from maskrcnn_benchmark.modeling.perception.per_object import HubDetector, perceptions
from maskrcnn_benchmark.modeling.perception.per_object.box_averages import BoxAverager

pytest_plugins = ["figures"]
pytestmark = pytest.mark.xdist_group("hub")

DETECTOR = "MODEL.HUB_DETECTOR.NAME"
TOKENS = ["MODEL.HUB_DETECTOR.TOKENS", True]
GIVEN_BOXES = ["RH.USE_GT_BOX", True]
RAW_SCORES = {"MODEL.ROI_RELATION_HEAD.OBJECT_CLASSIFICATION_REFINE": False}
ONE_SMALL_STEP = ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1]
COMMIT = "a" * 40


def with_vit(hub):
    return ["MODEL.BACKBONE.CONV_BODY", f"timm/{hub}/vit", "MODEL.BACKBONE.IMAGE_SIZE", 64]


@pytest.fixture(scope="module")
def trained(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("photos")
    sgg("train", *photos(shapes, hub, output))
    return output


@pytest.fixture(scope="module")
def image():
    """Smooth, since the libraries round their pixels after resizing and we do not."""
    noise = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    return Image.fromarray(noise).resize((96, 72), Image.Resampling.BICUBIC)


def assert_same_detections(graph, boxes, names, scores, size, tolerance=0.02):
    """`boxes` have torchvision's corners, and are not yet through NMS."""
    boxes = torch.minimum(boxes.clamp(min=0), torch.tensor(size * 2))
    kept = batched_nms(boxes, scores, torch.from_numpy(np.unique(names, return_inverse=True)[1]), 0.4)[:3].tolist()
    assert [node.name for node in graph.objects[:3]] == [names[row] for row in kept]
    np.testing.assert_allclose([node.score for node in graph.objects[:3]], scores[kept], atol=tolerance)
    expected = boxes[kept] - torch.tensor([0, 0, 1, 1])
    np.testing.assert_allclose([node.box for node in graph.objects[:3]], expected, atol=tolerance * max(size))


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
@torch.no_grad()
def test_an_open_detector_finds_what_transformers_does(trained, hub, image, family):
    classes = ["disc", "red_kite", "square"]
    if family == "owlv2":  # its processor shrinks with another filter, which this random network would notice
        image = image.resize((64, 48))
    graph = Predictor(trained, overrides={DETECTOR: hub / family, **RAW_SCORES}, classes=classes)(image)

    prompts = ["disc", "red kite", "square", "a photo of a disc", "a photo of a red kite", "a photo of a square"]
    text = transformers.AutoTokenizer.from_pretrained(hub / family)(prompts, padding=True, return_tensors="pt")
    processor = transformers.AutoImageProcessor.from_pretrained(hub / family)
    owl = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(hub / family)
    pixels = processor(image, return_tensors="pt")["pixel_values"]
    output = owl(text["input_ids"], pixels, text["attention_mask"])
    output.logits = (output.logits[..., :3] + output.logits[..., 3:]) / 2
    [found] = processor.post_process_object_detection(output, threshold=0, target_sizes=[image.size[::-1]])
    assert_same_detections(graph, found["boxes"], [classes[n] for n in found["labels"]], found["scores"], image.size)


@torch.no_grad()
def test_a_closed_detector_finds_what_transformers_does(trained, hub, image):
    class_map = ["N/A = ring", "box = square", "unicorn = horse"]
    overrides = {DETECTOR: hub / "detr", "MODEL.HUB_DETECTOR.CLASS_MAP": class_map, **RAW_SCORES}
    graph = Predictor(trained, overrides=overrides, classes=["horse", "square", "disc", "ring"])(image)

    processor = transformers.AutoImageProcessor.from_pretrained(hub / "detr")
    output = transformers.AutoModelForObjectDetection.from_pretrained(hub / "detr")(
        **processor(image, return_tensors="pt")
    )
    [found] = processor.post_process_object_detection(output, threshold=0, target_sizes=[image.size[::-1]])
    names = [["ring", "disc", "square", "horse"][label] for label in found["labels"]]
    assert_same_detections(graph, found["boxes"], names, found["scores"], image.size)


def test_classes_that_a_detector_cannot_find_are_named(shapes, hub, trained, tmp_path):
    closed = [DETECTOR, hub / "detr"]
    printed = sgg(
        "train", *photos(shapes, hub, tmp_path / "run", *closed, "MODEL.HUB_DETECTOR.CLASS_MAP", "box=square")
    )
    classes = read(shapes / "shapes/train.json")["object_classes"]
    assert f"cannot find {len(classes) - 2} of the {len(classes)} classes" in printed
    predict = ["predict", "--weights", trained, "--input", shapes / "shapes/images/val_0000.png", "--output", tmp_path]
    assert "cannot find 1 of the 2 classes: dragon" in refusal(*predict, "--classes", "disc", "dragon", *closed)
    assert "no class 'bocks'" in refusal(*predict, *closed, "MODEL.HUB_DETECTOR.CLASS_MAP", "bocks = square")
    assert "cannot look for 'aaaa" in refusal(*predict, "--classes", "a" * 50)


@pytest.mark.parametrize("head", list(HEADS))
def test_every_head_trains_with_scr_on_a_hub_detector(shapes, fixed_hub, head, assert_as_expected, tmp_path):
    networks = [DETECTOR, fixed_hub / "owlvit", *TOKENS, "TEXT_ENCODER", fixed_hub / "text"]
    run = tiny(shapes, tmp_path, *NO_PIXELS, *TASKS["sgdet"], *networks, "RH.PREDICTOR", head, *TWO_STEPS)
    sgg("train", *run, *SCR)
    after_training = read(tmp_path / "inference/test/metrics.json")["metrics"]
    sgg("test", *run)
    assert metrics(tmp_path) == after_training
    assert not [name for name in weights(tmp_path) if name.startswith("detector.")]
    if head != "FrequencyPredictor":  # it takes no steps
        assert_as_expected(training_figures(tmp_path))


@pytest.mark.parametrize("loss", [name for name in LOSSES if name != "learned_confidence"])
def test_every_loss_trains_photos_yaml(shapes, fixed_hub, loss, assert_as_expected, tmp_path):
    sgg("train", "--skip-test", *photos(shapes, fixed_hub, tmp_path, "RH.LOSS.NAME", loss, *TWO_STEPS))
    assert_as_expected(training_figures(tmp_path))


def test_two_processes_train_alike(shapes, hub, tmp_path):
    settings = ["RH.CONTEXT_DROPOUT_RATE", 0, "SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.01]
    sgg("train", *photos(shapes, hub, tmp_path / "one", *settings))
    torchrun(2, TRAIN, *photos(shapes, hub, tmp_path / "two", *settings))
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "task", [[], GIVEN_BOXES, DETECTIONS, ["RH.PREDICTOR", "MotifPredictor"]], ids=["sgdet", "sgcls", "file", "motifs"]
)
def test_a_warm_cache_runs_no_network_and_decodes_no_image(shapes, hub, task, tmp_path, monkeypatch):
    settings = [*TOKENS, *with_vit(hub), "INPUT.HORIZONTAL_FLIP_PROB_TRAIN", 0.5, *task]
    cached = [*settings, "MODEL.FEATURE_CACHE.LIMIT_GB", 1, "MODEL.FEATURE_CACHE.DIR", tmp_path / "cache"]
    sgg("train", *photos(shapes, hub, tmp_path / "plain", *settings))
    sgg("train", *photos(shapes, hub, tmp_path / "cold", *cached))
    for module, name in ((HubDetector, "new_trunk"), (perceptions, "BoxAverager"), (transforms, "read_image")):
        monkeypatch.setattr(module, name, None)
    sgg("train", *photos(shapes, hub, tmp_path / "warm", *cached))
    for name in ("cold", "warm"):
        identical(tmp_path / "plain", tmp_path / name)
        assert metrics(tmp_path / name) == metrics(tmp_path / "plain")


def test_the_cache_goes_by_the_image_the_names_and_the_settings(shapes, hub, trained, tmp_path):
    photograph = shutil.copy(shapes / "shapes/images/val_0000.png", tmp_path / "photo.png")
    cache = ["MODEL.FEATURE_CACHE.LIMIT_GB", 1, "MODEL.FEATURE_CACHE.DIR", tmp_path / "cache"]

    def predicted(*more):
        sgg(
            "predict", "--weights", trained, "--input", photograph, "--output", tmp_path / "out", "--no-pictures", *more
        )
        return read(tmp_path / "out/predictions.json")["photo.png"]

    seen = [predicted(*cache)]
    for change in (["--classes", "kite", "disc"], [DETECTOR, hub / "owlv2"], ["MODEL.HUB_DETECTOR.IMAGE_SIZE", 96], []):
        if not change:
            shutil.copy(shapes / "shapes/images/val_0001.png", photograph)
        now = predicted(*change, *cache)
        assert now == predicted(*change) and now not in seen
        seen.append(now)


def test_a_box_gets_the_mean_of_the_cells_that_it_covers(hub):
    averager = BoxAverager(str(hub / "vit"), 64, torch.device("cpu"))
    pixels = torch.randint(0, 255, (64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    vit = timm.create_model(f"local-dir:{hub}/vit", pretrained=True, img_size=64).eval()
    with torch.no_grad():
        cells = vit.forward_features((pixels.permute(2, 0, 1)[None] / 255 - 0.5) / 0.5)[0, 1:].view(4, 4, -1)
    boxes = torch.tensor([[16.0, 0, 47, 15], [0, 40, 15, 63]])
    expected = torch.stack([cells[0, 1:3].mean(0), (0.5 * cells[2, 0] + cells[3, 0]) / 1.5])
    torch.testing.assert_close(averager([pixels], [boxes]), [expected], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name",
    ["vit_small_patch14_dinov2.lvd142m", "swin_tiny_patch4_window7_224", "maxvit_pico_rw_256", "coatnet_pico_rw_224"],
)
def test_transformer_backbones_give_maps(shapes, name, assert_as_expected, tmp_path):
    run = tiny(shapes, tmp_path, "MODEL.BACKBONE.CONV_BODY", f"timm/{name}", *ONE_SMALL_STEP)
    sgg("train", "--skip-test", *run)
    graph = Predictor(tmp_path)(np.zeros((90, 140, 3), np.uint8), [[0, 0, 40, 40], [50, 9, 139, 89]], ["disc", "disc"])
    assert len(graph.relations) == 2
    assert_as_expected(logged_figures(tmp_path))


@pytest.mark.parametrize("name", ["test_vit", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_a_transformers_last_map_is_timms(name):
    torch.manual_seed(0)
    body = timm_body(name, pretrained=False, last_stride=32)
    torch.manual_seed(0)
    timms = timm.create_model(name).eval()
    pixels = torch.randn(1, *timms.pretrained_cfg["input_size"])
    cells = body.module.eval()(pixels)[-1].permute(0, 2, 3, 1)
    if name == "test_vit":
        torch.testing.assert_close(cells.flatten(1, 2), timms.forward_features(pixels)[:, 1:])
    else:
        torch.testing.assert_close(timms.norm(cells), timms.forward_features(pixels))


def test_swin_carries_a_faster_rcnn_and_a_plain_vit_is_refused(shapes, assert_as_expected, tmp_path):
    run = tiny(shapes, tmp_path, "MODEL.RELATION_ON", False, *ONE_SMALL_STEP)
    assert "maps of one scale only" in refusal("train", *run, "MODEL.BACKBONE.CONV_BODY", "timm/test_vit-FPN")
    sgg("train", *run, "MODEL.BACKBONE.CONV_BODY", "timm/swin_tiny_patch4_window7_224-FPN")
    assert "mAP@0.5" in metrics(tmp_path)
    assert_as_expected(logged_figures(tmp_path))


def test_label_embeddings_start_from_the_text_encoder(shapes, hub, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, "TEXT_ENCODER", hub / "text", "SOLVER.MAX_ITER", 0))
    name = read(shapes / "shapes/train.json")["object_classes"][1]
    tokens = transformers.AutoTokenizer.from_pretrained(hub / "text")(name, return_tensors="pt")
    with torch.no_grad():
        mean = transformers.AutoModel.from_pretrained(hub / "text")(**tokens).last_hidden_state[0].mean(0)[:8]
    row = weights(tmp_path)["union_features.embedding.weight"][2]
    torch.testing.assert_close(row, mean / mean.square().mean().sqrt() * 0.4, atol=1e-5, rtol=0)


def test_a_model_takes_names_that_it_never_saw(shapes, trained, tmp_path):
    """In capitals the names are new to the model, and the same to these tokenizers."""

    def shout(content):
        for key in ("object_classes", "predicate_classes"):
            content[key] = [name.upper() for name in content[key]]

    shouted = edited(shapes / "shapes/test.json", tmp_path / "shouted.json", shout)
    for name, data in (("known", shapes / "shapes/test.json"), ("new", shouted)):
        sgg("predict", "--weights", trained, "--input", data, "--output", tmp_path / name, "--no-pictures")
    known, new = (next(iter(read(tmp_path / name / "predictions.json").values())) for name in ("known", "new"))
    assert new["object_classes"] == read(shouted)["object_classes"] and new["rel_pairs"] == known["rel_pairs"]
    np.testing.assert_allclose(new["rel_all_scores"], known["rel_all_scores"], atol=1e-5)

    test = ["test", "--config-file", trained / "config.yml", "MODEL.WEIGHT", trained, "OUTPUT_DIR", tmp_path]
    sgg(*test, "DATASETS.TEST", shouted)
    assert read(tmp_path / "inference/shouted/metrics.json")["predicates"] == read(shouted)["predicate_classes"]


def test_new_names_need_the_encoder_that_the_model_was_trained_with(trained, hub, tmp_path):
    Predictor(trained, overrides={"TEXT_ENCODER": shutil.copytree(hub / "text", tmp_path / "moved")}, classes=["kite"])
    with pytest.raises(InputError, match="is not the one that the model was trained with"):
        Predictor(trained, overrides={"TEXT_ENCODER": hub / "owlvit"}, classes=["kite"])


def test_a_run_keeps_the_revision_that_it_began_with(shapes, hub, tmp_path):
    detector = shutil.copytree(hub / "owlvit", tmp_path / "detector")
    run = photos(shapes, hub, tmp_path / "run", DETECTOR, detector)
    sgg("train", *run)
    shutil.copy(hub / "owlv2/model.safetensors", detector)
    assert "its files are not those of revision" in refusal("test", *run)
    sgg("test", *run, DETECTOR, hub / "owlvit")  # the same files in another folder are the same result
    assert [folder.name for folder in (tmp_path / "run/inference").iterdir()] == ["test"]


def test_tokens_need_the_detector_that_they_were_trained_on(shapes, hub, tmp_path):
    run = photos(shapes, hub, tmp_path, *TOKENS)
    sgg("train", "--skip-test", *run)
    assert "and on its tokens" in refusal("test", *run, DETECTOR, hub / "owlv2")


def test_a_models_own_code_is_never_run(shapes, hub, tmp_path):
    folder = shutil.copytree(hub / "detr", tmp_path / "custom")
    classes = {"AutoConfig": "custom.Config", "AutoModelForObjectDetection": "custom.Model"}
    write(folder / "config.json", read(folder / "config.json") | {"model_type": "custom", "auto_map": classes})
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "needs its own code" in refusal("train", *photos(shapes, hub, tmp_path / "run", DETECTOR, folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("key", "folder", "cause"),
    [
        (DETECTOR, "text", "is not an object detector"),
        (DETECTOR, ".", "holds no model"),
        (DETECTOR, "nothing/here/at/all", "is neither a folder nor a name"),
        ("TEXT_ENCODER", "vit", "cannot be loaded as a text encoder"),
    ],
)
def test_a_folder_of_another_kind(shapes, hub, key, folder, cause, tmp_path):
    assert cause in refusal("train", *photos(shapes, hub, tmp_path, key, hub / folder))


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache of the Hub's client, which talks to a Hub on this machine that has no model."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyHub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub_cache"))
    yield tmp_path / "hub_cache"
    server.shutdown()


def download(source, cache, name):
    """Put a folder where the client would have."""
    repository = cache / f"models--{name.replace('/', '--')}"
    shutil.copytree(source, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)


def test_names_on_the_hub(shapes, hub, hub_cache, tmp_path, monkeypatch):
    run = photos(shapes, hub, tmp_path / "run", DETECTOR, "owner/detector")
    assert "owner/detector: cannot be downloaded: the Hub has no such model" in refusal("train", *run)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "cannot be downloaded" in (message := refusal("train", *run)) and "offline" in message.lower()

    download(hub / "owlvit", hub_cache, "owner/detector")
    (hub_cache / "models--owner--detector/refs/main").unlink()  # as after a download of one commit
    sgg("train", *run)
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model")
    assert read(tmp_path / "model/config.json")["settings"][DETECTOR] == f"owner/detector@{COMMIT}"
    assert not (tmp_path / "model/detector").exists()
    download(tmp_path / "model", hub_cache, "owner/model")
    photograph = shapes / "shapes/images/val_0000.png"
    assert Predictor("hf://owner/model")(photograph) == Predictor(tmp_path / "run")(photograph)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("detector", ["owlvit", "detr"])
def test_on_a_gpu(shapes, hub, detector, dtype, tmp_path):
    settings = [DETECTOR, hub / detector, *TOKENS, *with_vit(hub), "MODEL.DEVICE", "cuda", "DTYPE", dtype]
    settings += ["MODEL.FEATURE_CACHE.LIMIT_GB", 1, "MODEL.FEATURE_CACHE.DIR", tmp_path / "cache"]
    sgg("train", *photos(shapes, hub, tmp_path, *settings))
    predictor = Predictor(tmp_path, overrides={"MODEL.DEVICE": "cuda"}, classes=["disc"], predicates=["on", "chasing"])
    graph = predictor(shapes / "shapes/images/val_0000.png", [[0, 0, 9, 9], [5, 5, 30, 30]], ["disc", "disc"])
    assert len(graph.relations) == 2
