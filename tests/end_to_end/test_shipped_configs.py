"""The shipped configs and Scene-Graph-Benchmark's command lines, on miniatures of the benchmarks."""

import os
import shlex
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
import torch
from figures import TWO_STEPS, distance, training_figures
from helpers import REPOSITORY, launch, logged, metrics, read, refusal, sgg, weights, words
from miniatures import (
    NARROW,
    lay_out_gqa,
    lay_out_open_images,
    lay_out_psg,
    lay_out_visual_genome,
    narrow_head,
    write_glove,
)

from maskrcnn_benchmark.config.in_use import head_choices, method_name
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.schema import flatten, task_of

pytest_plugins = ["figures"]

CONFIGS = sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("configs/**/*.yaml"))
SWEEPS = [path for path in CONFIGS if "/sweeps/" in path]
VG_TEST = "VG_stanford_filtered_with_attribute_test"
RANDOM_DETECTOR = ["MODEL.WEIGHT", "", "MODEL.PRETRAINED_DETECTOR_CKPT", ""]
# A random detector finds no related pair by itself, and the relation losses would all be 0.
KEEP_TRUE_BOXES = [
    *("RH.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN", True, "MODEL.ROI_HEADS.DETECTIONS_PER_IMG", 30),
    *("MODEL.RPN.FPN_POST_NMS_TOP_N_TRAIN", 2, "MODEL.RPN.FPN_POST_NMS_TOP_N_TEST", 2),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmarks")
    lay_out_visual_genome(root)
    lay_out_open_images(root)
    lay_out_gqa(root)
    lay_out_psg(root)
    write_glove(root / "glove", read(root / "vg/VG-SGG-dicts-with-attri.json")["label_to_idx"])
    return root


def one_config_for_each_method():
    """Loading them checks them all. Of a method's configs, the tasks and data sets take turns."""
    by_method = defaultdict(list)
    for path in sorted(CONFIGS, key=lambda path: "egtr" in path):  # later ones last, so that the others keep their turn
        if path not in SWEEPS:
            values = flatten(load_config(path))
            method = method_name(values), str(head_choices(values)) if "/paper/" in path else path
            by_method[method].append(path)
    return [paths[number % len(paths)] for number, paths in enumerate(by_method.values())]


def in_float16_on_given_boxes():
    """One config for each head and each loss. In SGDet, rounding would change what a random detector finds."""
    chosen = {}
    for path in CONFIGS:
        if path.endswith("/predcls.yaml") and "/freq/" not in path:
            cfg = load_config(path)
            relation = cfg.MODEL.ROI_RELATION_HEAD
            if cfg.DTYPE == "float16" and relation.STAGES.NAME == "single":
                chosen.setdefault(relation.PREDICTOR, path)
                chosen.setdefault(relation.LOSS.NAME, path)
    return sorted(set(chosen.values()))


def small_egtr(cfg, hub):
    if cfg.MODEL.HUB_DETECTOR.NAME:
        return ["MODEL.HUB_DETECTOR.NAME", hub / "detr", "MIN_SIZE_TRAIN", 64]
    return ["IMAGENET", False, "EGTR.BACKBONE", "test_convnext2", "EGTR.WIDTH", 64, "QUERIES", 10, "ENCODER_LAYERS", 1]


def in_miniature(config, root, shapes, hub):
    """The arguments that train a narrow form of a config's model, from nothing and on a few small images."""
    cfg = load_config(config)
    relation = cfg.MODEL.ROI_RELATION_HEAD
    data = ["DATASETS.ROOT", root, *NARROW, *narrow_head(relation.PREDICTOR)]
    if cfg.DATASETS.TRAIN[0].endswith(".json"):
        data = ["DATASETS.ROOT", shapes, "DATASETS.TRAIN", "shapes/train.json", "MODEL.FEATURE_CACHE.LIMIT_GB", 0]
    settings = ["SOLVER.IMS_PER_BATCH", 2, "SOLVER.TO_VAL", False, "GLOVE_DIR", "", "INPUT.MIN_SIZE_TEST", 64]
    if cfg.MODEL.NAME == "egtr":
        settings += small_egtr(cfg, hub)
    elif cfg.MODEL.HUB_DETECTOR.NAME:
        settings += ["MODEL.HUB_DETECTOR.NAME", hub / "owlvit", "PRECISION", "float32"]  # int8 rounds by processor
    elif cfg.MODEL.RELATION_ON and task_of(cfg) == "sgdet":
        settings += KEEP_TRUE_BOXES
    if cfg.TEXT_ENCODER:
        settings += ["TEXT_ENCODER", hub / "text"]
    if relation.STAGES.FIRST_MODEL:
        settings += ["RH.STAGES.FIRST_MODEL", ""]
    if relation.BODY_WEIGHTS:
        settings += ["RH.BODY_WEIGHTS", ""]
    if relation.STAGES.NAME == "acbs":
        settings += ["RH.STAGES.ACBS.EPOCHS", 1]
    return ["--config-file", config, *data, *settings, *RANDOM_DETECTOR]


@pytest.mark.parametrize("config", one_config_for_each_method())
def test_each_methods_first_steps(config, root, shapes, fixed_hub, assert_as_expected, tmp_path):
    run = [*in_miniature(config, root, shapes, fixed_hub), *TWO_STEPS, "DTYPE", "float32", "OUTPUT_DIR", tmp_path]
    sgg("train", "--skip-test", *run)
    saved = torch.load(tmp_path / "model_final.pth", weights_only=True)
    assert saved["iteration"] == (0 if "paper/freq/" in config or "acbs" in config else 2)
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())
    if "paper/freq/" in config:
        figures = {"table": saved["model"]["fusion.frequency_bias"].double().norm().item()}
    elif "acbs" in config:
        first = tmp_path / "stages/cross_entropy"
        figures = training_figures(first) | {"second stage": distance(weights(first), saved["model"])}
    else:
        figures = training_figures(tmp_path)
    # Other kernels move these two by up to 0.3%, and the rest by less than 0.01%.
    assert_as_expected(figures, within=1e-2 if "/squat/" in config or "/drm/" in config else 1e-3)


@pytest.mark.parametrize("config", in_float16_on_given_boxes())
def test_a_step_in_float16_has_the_losses_of_float32(config, root, shapes, steady_dropout, tmp_path, monkeypatch):
    # At the usual scale the first gradients overflow, and the step is skipped.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=1.0))
    losses = {}
    for dtype in ("float16", "float32"):
        settings = ["SOLVER.MAX_ITER", 1, "DTYPE", dtype, "OUTPUT_DIR", tmp_path / dtype]
        sgg("train", "--skip-test", *in_miniature(config, root, shapes, None), *settings)
        losses[dtype] = logged(tmp_path / dtype, "train/loss")[1]
    assert losses["float16"] == pytest.approx(losses["float32"], rel=0.03)


@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_run_of_a_sweep_has_a_valid_config(sweep, tmp_path):
    assert "[1/" in sgg("sweep", "--dry-run", sweep, "OUTPUT_DIR", tmp_path)


@pytest.mark.parametrize("number", range(1, 6))
def test_each_row_of_a_table_has_its_config(number):
    for row in sgg("table", number, "--list").split():
        cfg = load_config(f"configs/paper/{row}.yaml")
        relation = cfg.MODEL.ROI_RELATION_HEAD
        assert task_of(cfg) == ("sgdet" if "open_images" in row else row.partition("/")[2])
        assert (relation.LOSS.NAME == "scr", relation.SAMPLER.NAME == "bilevel") == (
            "_scr" in row,
            row.startswith("bgnn/"),
        )
        parts = {relation.LOSS.NAME, relation.STAGES.NAME, cfg.TEST.RELATION.SCORER.NAME}
        assert all(method in row for method in parts - {"cross_entropy", "single", "softmax"})
        assert f"checkpoints/paper/{row}" == cfg.OUTPUT_DIR


def test_a_tables_launcher_trains_its_rows_and_shows_only_the_recipes_own(root, tmp_path):
    settings = words("DATASETS.ROOT", root, *NARROW, *RANDOM_DETECTOR, "GLOVE_DIR", "", "SOLVER.MAX_ITER", 1)
    settings += words(*narrow_head("BGNNPredictor"))
    environment = {"ROWS": "bgnn_scr/open_images_v6", "RUNS": str(tmp_path), "NPROC": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.run(
        ["bash", REPOSITORY / "scripts/table3.sh", *settings],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert "score_wtd" in metrics(tmp_path / "bgnn_scr/open_images_v6", "openimage_v6_test")
    assert "- (42.66)" in printed and "bgnn_scr/open_images_v6 is left out" in printed


def test_upstreams_command_lines(root, tmp_path):
    """The arguments of its README, then ours for a narrow model and a short run."""

    def run(processes, script, *arguments):
        config = f"configs/e2e_relation_{'detector_' * script.startswith('detector')}X_101_32_8_FPN_1x.yaml"
        launcher = ["-m", "torch.distributed.launch", "--master_port", 10025, f"--nproc_per_node={processes}"]
        shorter = ["DATASETS.ROOT", root, *NARROW, "SOLVER.MAX_ITER", 2]
        launch(*launcher, f"tools/{script}", "--config-file", config, *shlex.split(" ".join(arguments)), *shorter)

    periods = "DTYPE float16 SOLVER.MAX_ITER 50000 SOLVER.VAL_PERIOD 2000 SOLVER.CHECKPOINT_PERIOD 2000"
    run(
        2,
        "detector_pretrain_net.py",
        f'SOLVER.IMS_PER_BATCH 8 TEST.IMS_PER_BATCH 4 {periods} SOLVER.STEPS "(30000, 45000)"',
        f'MODEL.RELATION_ON False OUTPUT_DIR {tmp_path}/rcnn SOLVER.PRE_VAL False MODEL.WEIGHT ""',
    )
    assert metrics(tmp_path / "rcnn", VG_TEST).keys() == {"mAP@0.5"}
    run(1, "detector_pretest_net.py", f"OUTPUT_DIR {tmp_path}/rcnn")

    model = (
        "RH.USE_GT_BOX True RH.USE_GT_OBJECT_LABEL False RH.PREDICTOR CausalAnalysisPredictor",
        "RH.CAUSAL.FUSION_TYPE sum RH.CAUSAL.CONTEXT_LAYER motifs",
        f"GLOVE_DIR {root}/glove OUTPUT_DIR {tmp_path}/causal",
    )
    run(
        2,
        "relation_train_net.py",
        *model,
        f"RH.CAUSAL.EFFECT_TYPE none SOLVER.IMS_PER_BATCH 12 TEST.IMS_PER_BATCH 2 {periods}",
        f"MODEL.PRETRAINED_DETECTOR_CKPT {tmp_path}/rcnn/model_final.pth",
    )
    plain = metrics(tmp_path / "causal", VG_TEST)
    run(
        1,
        "relation_test_net.py",
        *model,
        "RH.CAUSAL.EFFECT_TYPE TDE TEST.IMS_PER_BATCH 1 DTYPE float16",
        f"MODEL.PRETRAINED_DETECTOR_CKPT {tmp_path}/causal",
    )
    assert metrics(tmp_path / "causal", VG_TEST)["mAP@0.5"] == plain["mAP@0.5"]
    assert "EFFECT_TYPE: TDE" in (tmp_path / "causal/inference" / VG_TEST / "config.yml").read_text()


def test_label_embeddings_start_from_glove(root, tmp_path):
    settings = ["DATASETS.ROOT", root, *NARROW, *RANDOM_DETECTOR, "SOLVER.MAX_ITER", 0, "OUTPUT_DIR", tmp_path]
    command = ["train", "--skip-test", "--config-file", "configs/paper/motifs/sgcls.yaml", *settings]
    assert "glove.6B.200d.txt: not found" in refusal(*command, "GLOVE_DIR", tmp_path)
    sgg(*command, "GLOVE_DIR", root / "glove")
    labels, state = list(read(root / "vg/VG-SGG-dicts-with-attri.json")["label_to_idx"].values()), weights(tmp_path)
    expected = pytest.approx([number / 100 for number in range(len(labels))])
    assert state["head.context.label_embedding.weight"][labels, 0].tolist() == expected
    assert state["head.context.decoder.embedding.weight"][1:][labels, 0].tolist() == expected


def test_a_missing_image_of_visual_genome_is_named(tmp_path):
    lay_out_visual_genome(tmp_path)
    next(tmp_path.glob("vg/*/3432.jpg")).unlink()
    settings = ["DATASETS.ROOT", tmp_path, *NARROW, *RANDOM_DETECTOR, "OUTPUT_DIR", tmp_path / "run"]
    assert refusal("train", "--config-file", "configs/paper/freq/predcls.yaml", *settings).endswith("3432.jpg\n")
