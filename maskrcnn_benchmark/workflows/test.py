"""`sgg test`: a checkpoint's metrics on each test set."""

from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.assembly.trained import WeightSource, checkpoint_for_config
from maskrcnn_benchmark.assembly.training_images import marks_of_training, refuse_training_images
from maskrcnn_benchmark.data.seen_images import seen_ids
from maskrcnn_benchmark.engine.runtime import logging_to, start_runtime
from maskrcnn_benchmark.engine.testing import TestedWeights, load_for_testing, test_and_save


def run_testing(cfg: CfgNode, weight_source: WeightSource) -> None:
    checkpoint, cfg = checkpoint_for_config(cfg, weight_source)
    weights = TestedWeights.of(checkpoint)
    with start_runtime(cfg) as runtime, logging_to(Path(cfg.OUTPUT_DIR).expanduser()):
        names = dataset_names(cfg, cfg.DATASETS.TO_TEST.upper() or "TEST")
        splits = [build_catalog(cfg).read(name) for name in names]
        marks = marks_of_training(cfg, checkpoint)
        if cfg.DATASETS.TO_TEST not in ("train", "val"):
            refuse_training_images(splits, marks, checkpoint.path)
        model, evaluation_sets = load_for_testing(cfg, checkpoint, splits, runtime)
        for evaluation_set, output in zip(evaluation_sets, result_folders(cfg, names), strict=True):
            seen = seen_ids(evaluation_set.split, marks)
            test_and_save(cfg, model, weights, evaluation_set, output, runtime, training_images=len(seen))
