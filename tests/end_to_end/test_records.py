"""A number is that of the run, the settings and the data that it claims."""

import csv
import io
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    DETECTIONS,
    NO_PIXELS,
    REPOSITORY,
    TASKS,
    TINY,
    edited,
    launch,
    metrics,
    read,
    refusal,
    rows,
    sgg,
    tiny,
    weights,
    write,
)  # fmt: skip
from miniatures import lay_out_visual_genome
from PIL import Image

from maskrcnn_benchmark.report.tables import paper_runs

SGG = ["-m", "maskrcnn_benchmark"]
MIXTURE = ["TEST.RELATION.SCORER.NAME", "mixture"]
VALIDATES = ["SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 1]


def first_relation_dropped(content):
    content["images"][0]["relations"].pop()


def test_a_moved_run_is_tested_and_resumed_where_it_now_lies(shapes, tmp_path):
    run, old = tmp_path / "run", tmp_path / "old"
    sgg("train", *tiny(shapes, run, *NO_PIXELS, *VALIDATES))
    sgg("test", *tiny(shapes, run, *NO_PIXELS, "MODEL.WEIGHT", run / "model_best.pth"))
    expected = metrics(run)
    run.rename(old)
    sgg("train", *tiny(shapes, run, *NO_PIXELS, "SEED", 1, "SOLVER.MAX_ITER", 9, *VALIDATES))
    other = read(run / "inference/test/metrics.json")

    sgg("test", "--config-file", old / "inference/test/config.yml")
    assert metrics(old) == expected != other["metrics"]
    sgg("test", "--config-file", old / "config.yml")
    assert read(old / "inference/test/metrics.json")["weights"] == str(old / "model_final.pth")
    assert "at step 2" in sgg("train", "--config-file", old / "config.yml", "SOLVER.MAX_ITER", 3)
    assert read(run / "inference/test/metrics.json") == other


def test_a_copy_of_a_runs_config_starts_another_run(shapes, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "first", *NO_PIXELS))
    text = (tmp_path / "first/config.yml").read_text().replace("/first", "/second")
    (tmp_path / "config.yml").write_text(text)
    sgg("train", "--config-file", tmp_path / "config.yml")
    assert (tmp_path / "second/model_final.pth").is_file() and (tmp_path / "config.yml").read_text() == text


def test_an_edited_plugin_is_another_method(shapes, tmp_path):
    (tmp_path / "parts").mkdir()
    constants = tmp_path / "parts/constants.py"
    constants.write_text("SCALE = 1\n")
    (tmp_path / "scaled.py").write_text(
        "from torch.nn import functional as F\n"
        "from maskrcnn_benchmark.extend import LOSSES, RelationLoss\n"
        "@LOSSES.register('scaled')\n"
        "class Scaled(RelationLoss):\n"
        "    def forward(self, output, targets):\n"
        "        from parts.constants import SCALE\n"
        "        return F.cross_entropy(SCALE * output.predicate_logits, targets.predicates)\n"
    )

    def train(folder, *more, check=True):
        plugin = ["PLUGINS", tmp_path / "scaled.py", "RH.LOSS.NAME", "scaled"]
        return launch(*SGG, "train", *tiny(shapes, tmp_path / folder, *NO_PIXELS, *plugin, *more), check=check)

    train("first")
    constants.write_text("SCALE = 0.1\n")
    message = train("first", check=False).stderr
    assert "the plug-in parts/constants.py has been edited" in message and "--resume-anyway" in message
    train("second", "SEED", 1)
    names = rows(tmp_path / "first", tmp_path / "second")
    assert [seeds for _, seeds in names.values()] == [1, 1] and all("scaled.py" in name for name in names)

    train("first", "SOLVER.MAX_ITER", 3, "--resume-anyway")
    assert read(tmp_path / "first/record.json")["history"] == [
        "at step 2, the plug-in parts/constants.py has been edited"
    ]
    copies = {path.read_text() for path in tmp_path.glob("first/plugins/*/parts/constants.py")}
    assert copies == {"SCALE = 1\n", "SCALE = 0.1\n"}


def test_a_plugin_sampler_reaches_spawned_workers(shapes, tmp_path):
    (tmp_path / "twice.py").write_text(
        "import multiprocessing\n"
        "from maskrcnn_benchmark.extend import SAMPLERS, Sampler\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "@SAMPLERS.register('twice')\n"
        "class Twice(Sampler):\n"
        "    def repeats(self, record):\n"
        "        return 2\n"
    )
    plugin = ["PLUGINS", tmp_path / "twice.py", "RH.SAMPLER.NAME", "twice", "DATALOADER.NUM_WORKERS", 1]
    printed = launch(*SGG, "train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS, *plugin)).stdout
    assert "48 images an epoch" in printed and "step 2/2" in printed


def test_resuming_goes_by_the_content_of_files(shapes, tmp_path):
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, *TASKS["sgdet"])
    sgg("train", *run, *DETECTIONS)
    moved = shutil.copy(shapes / "shapes/detections.json", tmp_path / "moved.json")
    sgg("train", *run, "DATASETS.DETECTIONS", moved, "SOLVER.MAX_ITER", 3)
    assert read(tmp_path / "run/record.json")["history"] == []
    write(moved, read(moved)[1:])
    message = refusal("train", *run, "DATASETS.DETECTIONS", moved, "SOLVER.MAX_ITER", 4)
    assert "the contents of DATASETS.DETECTIONS" in message and "--resume-anyway" in message


def test_other_starting_weights_under_one_name_are_refused_and_missing_ones_are_not_needed(shapes, tmp_path):
    for seed in (0, 1):
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / str(seed), *NO_PIXELS, "SEED", seed))
    start = shutil.copy(tmp_path / "0/model_final.pth", tmp_path / "start.pth")
    run = ["train", *tiny(shapes, tmp_path / "run", *NO_PIXELS, "MODEL.WEIGHT", start)]
    sgg(*run)
    shutil.copy(tmp_path / "1/model_final.pth", start)
    assert "the weights of MODEL.WEIGHT" in refusal(*run)
    start.unlink()
    assert "at step 2" in sgg(*run, "SOLVER.MAX_ITER", 3)


def test_other_pixels_under_the_same_annotations(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    run = tiny(root, tmp_path / "run")
    sgg("train", *run)
    for name, colour in (("test_0000.png", "black"), ("train_0000.png", "white")):
        Image.new("RGB", (128, 128), colour).save(root / "shapes/images" / name)
    assert "the image files and pixels of DATASETS.TRAIN" in refusal("train", *run)
    sgg("test", *run)
    assert len(rows(tmp_path / "run")) == 2


@pytest.mark.parametrize("change", [["DATASETS.VAL", "shapes/test.json"], ["SOLVER.VAL_METRIC", "tail-mR@20"]])
def test_the_best_score_starts_anew_on_another_scale(shapes, tmp_path, change):
    run = ["train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, *VALIDATES)]
    sgg(*run)
    content = torch.load(tmp_path / "model_final.pth", weights_only=True)
    content["training"]["best_score"] = 1.0  # no later score can beat it
    torch.save(content, tmp_path / "model_final.pth")

    def step_of_the_best():
        return torch.load(tmp_path / "model_best.pth", weights_only=True)["iteration"]

    sgg(*run, "SOLVER.MAX_ITER", 3)
    assert step_of_the_best() < 3
    assert "starts anew" in sgg(*run, "SOLVER.MAX_ITER", 4, *change)
    assert step_of_the_best() == 4


def test_a_changed_rate_is_not_a_run_that_had_it_from_the_start(shapes, tmp_path):
    changed = ["SOLVER.MAX_ITER", 3, "SOLVER.BASE_LR", 0.01]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "resumed", *NO_PIXELS))
    sgg("train", *tiny(shapes, tmp_path / "resumed", *NO_PIXELS, *changed))
    sgg("train", *tiny(shapes, tmp_path / "whole", *NO_PIXELS, *changed, "SEED", 1))
    assert list(rows(tmp_path)) == ["MOTIFS (at step 2, SOLVER.BASE_LR was 0.002 and is now 0.01)", "MOTIFS"]


def test_seeds_are_averaged_by_the_content_of_their_data(shapes, tmp_path):
    for seed, (file, edit) in enumerate([("train", id), ("renamed", id), ("train", first_relation_dropped)]):
        data = edited(shapes / "shapes/train.json", tmp_path / f"{file}.json", edit)
        sgg("train", *tiny(shapes, tmp_path / f"runs/{seed}", *NO_PIXELS, "DATASETS.TRAIN", data, "SEED", seed))
    recalls = [100 * metrics(tmp_path / f"runs/{seed}")["R@100"] for seed in range(3)]
    found = rows(tmp_path / "runs")
    assert list(found.values()) == [(pytest.approx(np.mean(recalls[:2]), abs=1e-3), 2), (round(recalls[2], 4), 1)]
    assert all("DATASETS.TRAIN" in name for name in found)


def test_test_sets_with_one_name_and_the_same_counts_never_share_a_column(shapes, tmp_path):
    def shift_a_box(content):
        content["images"][0]["boxes"][0][0] += 1

    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "DATASETS.TEST", tmp_path / "test.json")
    for edit in (id, shift_a_box):
        edited(shapes / "shapes/test.json", tmp_path / "test.json", edit)
        sgg("train", *run)
    table = csv.DictReader(io.StringIO(sgg("report", tmp_path / "run", "--format", "csv", "--no-page")))
    assert len({row["table"] for row in table if row["metric"] == "R@100"}) == 2


def test_training_images_are_tested_only_when_asked_for_by_name(shapes, tmp_path):
    train = edited(shapes / "shapes/train.json", tmp_path / "train.json", id)
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "DATASETS.TRAIN", train)
    sgg("train", "--skip-test", *run)
    assert "trained on 24 of these images" in sgg("test", *run, "DATASETS.TO_TEST", "train")
    assert list(rows(tmp_path / "run")) == ["MOTIFS (on training images)"]

    leaked = ["DATASETS.TEST", train.rename(tmp_path / "held_out.json")]  # the checkpoint itself knows its images
    for command in ("test", "curve"):
        assert "train_0000, train_0001, train_0002 and 21 more is also in the training" in refusal(
            command, *run, *leaked
        )
    fine_tuned = ["MODEL.WEIGHT", tmp_path / "run", "DATASETS.TRAIN", "shapes/val.json", *leaked]
    assert "is also in the training set" in refusal("train", *tiny(shapes, tmp_path / "next", *NO_PIXELS, *fine_tuned))


def test_freq_is_counted_on_the_new_training_set(shapes, tmp_path):
    def table(name, *overrides):
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / name, *NO_PIXELS, *overrides))
        return weights(tmp_path / name)["fusion.frequency_bias"]

    learned, start = table("first"), ["MODEL.WEIGHT", tmp_path / "first", "SOLVER.MAX_ITER", 0]
    counted = table("counted", "DATASETS.TRAIN", "shapes/val.json", "SOLVER.MAX_ITER", 0)
    assert torch.equal(table("other_data", *start, "DATASETS.TRAIN", "shapes/val.json"), counted)
    assert torch.equal(table("same_data", *start), learned) and not torch.equal(learned, counted)


def test_our_predictions_are_scored_by_name_and_under_their_own_task(shapes, tmp_path):
    def reverse(content):
        content["object_classes"].reverse(), content["predicate_classes"].reverse()
        for image in content["images"]:
            image["labels"] = [6 - label for label in image["labels"]]
            image["relations"] = [[s, o, 9 - p] for s, o, p in image["relations"]]

    test = shapes / "shapes/test.json"
    sgg("train", *tiny(shapes, tmp_path / "run", *NO_PIXELS))
    sgg("predict", "--weights", tmp_path / "run", "--input", test, "--output", tmp_path / "out", "--no-pictures")
    alone = shutil.copy(tmp_path / "out/predictions.json", tmp_path / "alone.json")
    bare = {
        key: {name: entry[name] for name in entry if name.startswith(("bbox", "rel"))}
        for key, entry in read(alone).items()
    }
    command = ["score", "--ground-truth", edited(test, tmp_path / "reversed.json", reverse), "--predictions"]
    for predictions in (alone, write(tmp_path / "out/predictions.json", bare)):  # the second has only classes.json
        sgg(*command, predictions, "--task", "predcls", "--output", tmp_path / "m.json")
        assert read(tmp_path / "m.json")["metrics"]["R@100"] == pytest.approx(metrics(tmp_path / "run")["R@100"])
    assert "holds predcls predictions, not sgdet" in refusal(*command, alone, "--task", "sgdet")


def test_a_report_says_that_predicates_are_absent(shapes, tmp_path):
    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS))
    present = {relation[2] for image in read(shapes / "shapes/test.json")["images"] for relation in image["relations"]}
    for kind in ("terminal", "markdown", "latex"):
        assert f"lacks {8 - len(present)} of 8 predicates" in sgg("report", tmp_path, "--format", kind, "--no-page")
    [(mean, _)], [(over_present, _)] = (rows(tmp_path, metric=name).values() for name in ("mR@100", "present-mR@100"))
    assert over_present == pytest.approx(mean * 8 / len(present), abs=1e-3) and len(present) < 8


def test_approximations_and_relation_nms_stand_in_a_rows_name(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS, "RH.LOSS.NAME", "ppdl")
    sgg("train", *run)
    assert "With relation NMS" in sgg("test", *run, "TEST.RELATION.RELATION_NMS", True)
    assert set(rows(tmp_path)) == {"MOTIFS + PPDL (approximate)", "MOTIFS + PPDL (approximate) (relation NMS)"}
    assert "motifs_ppdl (approximate)" in sgg("table", 1, "--runs", tmp_path)


def test_only_the_recipes_own_run_is_a_row_of_the_paper(tmp_path, monkeypatch):
    """FREQ without pixels stands in for the recipe, which is too large to run here."""
    lay_out_visual_genome(tmp_path, images=False)
    small = ["DATASETS.ROOT", tmp_path, *NO_PIXELS, "GLOVE_DIR", "", "MODEL.PRETRAINED_DETECTOR_CKPT", ""]
    run = ["--config-file", "configs/paper/freq/predcls.yaml", *small, "OUTPUT_DIR", tmp_path / "freq/predcls"]
    sgg("train", *run, "DATALOADER.NUM_WORKERS", 0)
    figure = (
        f"{100 * metrics(tmp_path / 'freq/predcls', 'VG_stanford_filtered_with_attribute_test')['R@20']:.2f} (53.6)"
    )
    printed = sgg("table", 1, "--runs", tmp_path)
    assert "- (53.6)" in printed and "BACKBONE.CONV_BODY is none, not R-101-FPN" in printed

    shipped = paper_runs.paper_config
    as_run = {key: value for key, value in zip(small[::2], small[1::2], strict=True) if key != "DATASETS.ROOT"}
    monkeypatch.setattr(paper_runs, "paper_config", lambda *row: shipped(*row) | as_run)
    assert figure in sgg("table", 1, "--runs", tmp_path)
    [file] = tmp_path.glob("freq/predcls/inference/*/metrics.json")
    write(file, read(file) | {"validation_images": 2})
    printed = sgg("table", 1, "--runs", tmp_path)
    assert "freq (on validation images)" in printed and "freq/predcls. May be too high: the model was" in printed
    sgg("test", *run, *MIXTURE, "DATALOADER.NUM_WORKERS", 0)
    assert figure in sgg("table", 1, "--runs", tmp_path)  # from the result that moved aside
    shutil.rmtree(next(tmp_path.glob("freq/predcls/inference/*softmax*")))
    printed = sgg("table", 1, "--runs", tmp_path)
    assert "- (53.6)" in printed and "SCORER.NAME is mixture, not softmax" in printed


def test_each_of_pysggs_experiments_has_a_folder(shapes, tmp_path):
    run = ["train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS), "EXPERIMENT_NAME"]
    assert all("Resuming" not in sgg(*run, *more) for more in (["a"], ["b"], ["b", *TASKS["sgcls"]]))
    folders = sorted(path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("model_final.pth"))
    assert folders == ["predcls-MotifPredictor/a", "predcls-MotifPredictor/b", "sgcls-MotifPredictor/b"]
    assert "Resuming" in sgg(*run, "a")
    assert "Resuming" in sgg("train", "--config-file", tmp_path / folders[1] / "config.yml")


def test_an_edited_built_in_part_is_another_method(shapes, tmp_path):
    package = shutil.copytree(REPOSITORY / "maskrcnn_benchmark", tmp_path / "maskrcnn_benchmark")
    shutil.copytree(REPOSITORY / "configs", tmp_path / "configs")
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nSET: {{CONV_BODY: none, LOSS.NAME: scr, ROOT: {shapes}}}")
    run = tiny(shapes, tmp_path / "all/run/seed_0", *NO_PIXELS, "LOSS.NAME", "scr")
    dry_run = ["sweep", "sweep.yaml", "OUTPUT_DIR", tmp_path / "all", "--dry-run"]

    def in_copy(*arguments):
        done = launch("-m", "maskrcnn_benchmark", *arguments, cwd=tmp_path, check=False)
        return done.stdout + done.stderr

    def append(name, line):
        (package / name).write_text((package / name).read_text() + line)

    sgg("train", *run)
    append("modeling/heads/vctree.py", "UNUSED_HEAD = 1\n")
    append("debias/losses/scr.py", "# Only a comment.\n")
    assert "seed 0: finished" in in_copy(*dry_run)

    append("modeling/heads/shared/motifs_context.py", "USED_BY_THE_HEAD = 1\n")
    append("debias/losses/scr.py", "OF_THE_LOSS = 1\n")
    edits = "the package's debias/losses/scr.py, modeling/heads/shared/motifs_context.py has been edited"
    assert f"cannot be resumed, since {edits}" in in_copy("train", *run)
    assert f"out of date, since {edits}" in in_copy(*dry_run)
    in_copy("train", *run, "SEED", 1, "OUTPUT_DIR", tmp_path / "edited")
    found = rows(tmp_path / "all", tmp_path / "edited")
    assert [seeds for _, seeds in found.values()] == [1, 1]
    assert {name[:-7] for name in found} == {"MOTIFS + SCR (source scr.py, motifs_context.py #"}

    append("__init__.py", '__version__ = "99"\n')
    assert "seed 0: finished" in in_copy(*dry_run)


@pytest.mark.parametrize("stray", ["log.txt", "detector.pth", "model_final.pth"])
def test_an_edited_output_dir_counts_whatever_lies_beside_the_config(shapes, tmp_path, stray):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS))
    copy = tmp_path / "copy"
    copy.mkdir()
    shutil.copy(tmp_path / "run" / stray.replace("detector", "model_final"), copy / stray)
    text = (tmp_path / "run/config.yml").read_text()
    (copy / "config.yml").write_text(text.replace(str(tmp_path / "run"), str(tmp_path / "run2")))
    sgg("train", "--skip-test", "--config-file", copy / "config.yml")
    assert (tmp_path / "run2/model_final.pth").exists() and len(list(copy.iterdir())) == 2


def test_training_on_keeps_the_models_that_it_does_not_supersede(shapes, tmp_path):
    run = ["train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, *VALIDATES)]
    sgg(*run)
    best, final = ((tmp_path / name).read_bytes() for name in ("model_best.pth", "model_final.pth"))
    sgg(*run, "SOLVER.MAX_ITER", 4, "MAX_PROPOSAL_PAIR", 1)
    assert (tmp_path / "model_best__MAX_PROPOSAL_PAIR=0.pth").read_bytes() == best
    assert (tmp_path / "model_final__step=2.pth").read_bytes() == final
    assert len(list(tmp_path.glob("model_*__*"))) == 2


def test_only_trained_parameters_are_counted(shapes, tmp_path):
    counts = []
    for trains_table in (True, False):
        output = tmp_path / str(trains_table)
        sgg("train", *tiny(shapes, output, *NO_PIXELS, "TRAIN_FREQUENCY_BIAS", trains_table))
        counts.append(read(output / "inference/test/details.json")["cost"]["parameters"])
    names = read(shapes / "shapes/train.json")
    assert counts[0] - counts[1] == (len(names["object_classes"]) + 1) ** 2 * (len(names["predicate_classes"]) + 1)


@pytest.mark.parametrize("figures", [{"a metric that is gone": 0.5}, {"zR@20": None, "tail-mR@20": None, "A@20": None}])
def test_a_result_with_figures_that_a_new_test_lacks_is_kept(shapes, tmp_path, figures):
    run = tiny(shapes, tmp_path, *NO_PIXELS)
    sgg("train", *run)
    file = tmp_path / "inference/test/metrics.json"
    earlier = metrics(tmp_path) | figures
    write(file, read(file) | {"metrics": earlier})
    file.with_name(".sgg-result").unlink()  # so that only its figures tell it from the new one
    sgg("test", *run)
    assert metrics(tmp_path, "test__earlier") == earlier


def test_a_result_in_the_list_of_an_earlier_release_is_still_ours(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS)
    sgg("train", *run)
    listing = tmp_path / "inference/test/.sgg-result"
    for _ in range(2):
        write(listing, {name: digest for name, [digest] in read(listing).items()})
        sgg("test", *run)
    assert [folder.name for folder in (tmp_path / "inference").iterdir()] == ["test"]
