"""Defaults that hold on anyone's data, and that leave the published recipes as they are."""

import numpy as np
import pytest
import torch
from helpers import NO_PIXELS, edited, metrics, read, refusal, sgg, tiny, write
from miniatures import lay_out_open_images, lay_out_visual_genome

from maskrcnn_benchmark.config.loading import SHIPPED, load_config
from maskrcnn_benchmark.structures.vg150 import VG150

FLIP = "INPUT.HORIZONTAL_FLIP_PROB_TRAIN"


def setting(run, key):
    return read(run / "record.json")["settings"][key]


def write_sides(root, predicates):
    """The first box always lies to the left of the second."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 40), ("test", 10)):
        images = []
        for number in range(count):
            corners = rng.integers(30, size=(2, 2)) + np.array([[0, 0], [50, 0]])
            boxes = np.hstack([corners, corners + 9]).tolist()
            annotations = {"boxes": boxes, "labels": [1, 1], "relations": [[0, 1, 1], [1, 0, 2]]}
            images.append({"id": f"{part}{number}", "width": 99, "height": 99, **annotations})
        write(
            root / f"shapes/{part}.json", {"object_classes": ["box"], "predicate_classes": predicates, "images": images}
        )


@pytest.mark.parametrize(
    ("predicates", "settings", "recall"),
    [
        (["links von", "rechts von"], [], 1),
        (["west of", "east of"], [FLIP, 1, "INPUT.MIRRORED_NAMES", "[west of = east of]"], 1),
        (["west of", "other"], [FLIP, 1, "INPUT.MIRRORED_NAMES", "west of ="], 1),
        (["on the left of", "on the right of"], [FLIP, 1], 1),
        (["left_of", "other"], [FLIP, 1], 1),
        (["west of", "east of"], [FLIP, 1], 0),  # mirrored on request, without the opposites
    ],
)
def test_sides_are_learned(predicates, settings, recall, tmp_path):
    write_sides(tmp_path, predicates)
    sgg("train", *tiny(tmp_path, tmp_path / "run", *NO_PIXELS, "SOLVER.MAX_ITER", 30, *settings))
    assert metrics(tmp_path / "run")["R@20"] == recall


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("west of = eats of", "Did you mean east of?"),
        ("[west of, east of]", "with = between"),
        ("box = west of", "joins"),
    ],
)
def test_bad_opposites(names, cause, tmp_path):
    write_sides(tmp_path, ["west of", "east of"])
    assert cause in refusal("train", *tiny(tmp_path, tmp_path / "run", *NO_PIXELS, "INPUT.MIRRORED_NAMES", names))


def test_the_benchmarks_are_mirrored_and_other_data_in_their_files_is_not(shapes, tmp_path):
    def probability(name, data):
        settings = [*NO_PIXELS, "DATASETS.TRAIN", data, "SOLVER.MAX_ITER", 0]
        sgg("train", "--skip-test", *tiny(tmp_path, tmp_path / name, *settings))
        return setting(tmp_path / name, FLIP)

    lay_out_visual_genome(tmp_path, images=False)
    lay_out_open_images(tmp_path, images=False)
    as_json = edited(
        shapes / "shapes/train.json", tmp_path / "vg150.json", lambda content: content.update(VG150.as_json())
    )
    benchmarks = ("VG_stanford_filtered_with_attribute_train", "openimage_v6_train", as_json)
    assert [probability(str(number), data) for number, data in enumerate(benchmarks)] == [0.5] * 3
    dictionary = tmp_path / "vg/VG-SGG-dicts-with-attri.json"
    dictionary.write_text(dictionary.read_text().replace("behind", "links von"))
    assert probability("own", benchmarks[0]) == 0


def test_vrd_is_mirrored(real_data, tmp_path):
    settings = [*NO_PIXELS, "DATASETS.TRAIN", "vrd_photos/val.json", "SOLVER.MAX_ITER", 0]
    sgg("train", "--skip-test", *tiny(real_data, tmp_path, *settings))
    assert setting(tmp_path, FLIP) == 0.5


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ([], "R@100"),
        (["RH.LOSS.NAME", "scr"], "F@100"),
        (["RH.SAMPLER.NAME", "bilevel"], "F@100"),
        (["TEST.RELATION.SCORER.NAME", "mixture"], "F@100"),
        (["RH.LOSS.NAME", "scr", "SOLVER.VAL_METRIC", "mR@50"], "mR@50"),
    ],
)
def test_what_picks_the_best_model(shapes, tmp_path, settings, metric):
    run = tiny(shapes, tmp_path, *NO_PIXELS, "SOLVER.TO_VAL", True, *settings)
    sgg("train", "--skip-test", *run)
    sgg("test", *run, "DATASETS.TO_TEST", "val")
    best_score = torch.load(tmp_path / "model_best.pth", weights_only=True)["training"]["best_score"]
    figures = metrics(tmp_path, "val")
    assert best_score == figures[metric] and figures["R@100"] != figures["F@100"]


def test_the_papers_configs_name_the_published_recipe():
    for path in SHIPPED.glob("paper/*/*.yaml"):
        cfg = load_config(path)
        relation = cfg.MODEL.ROI_RELATION_HEAD
        assert (0 if path.parent.name == "dt2_acbs" else 0.5) == cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN
        recall = "mR@100" if path.parent.name in ("sha", "sha_gcl", "motifs_gcl", "drm") else "R@100"
        assert ("score_wtd" if "open_images" in path.name else recall) == cfg.SOLVER.VAL_METRIC
        if path.parent.name.startswith("vctree"):
            assert (relation.CAUSAL if "tde" in path.parent.name else relation.VCTREE).CLASS_PRIOR == "sum"


@pytest.mark.parametrize(("head", "width"), [("MotifPredictor", 200), ("PrototypeEmbeddingNetwork", 300)])
def test_each_head_reads_the_word_vectors_of_its_paper(shapes, tmp_path, head, width):
    for size in (200, 300):
        (tmp_path / f"glove.6B.{size}d.txt").write_text(
            "".join(f"{word}{f' {size}' * size}\n" for word in ("disc", "above"))
        )
    settings = [*NO_PIXELS, "RH.PREDICTOR", head, "RH.EMBED_DIM", "auto", "GLOVE_DIR", tmp_path, "SOLVER.MAX_ITER", 0]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *settings))
    state = torch.load(tmp_path / "run/model_final.pth", weights_only=True)["model"]
    assert state["union_features.embedding.weight"][2].tolist() == [width] * width
    assert f"EMBED_DIM: {width}" in (tmp_path / "run/config.yml").read_text()
