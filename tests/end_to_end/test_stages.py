"""Methods with stages: their formulas by hand, and their runs."""

import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from figures import TWO_STEPS, training_figures
from helpers import DETECTIONS, NO_PIXELS, TASKS, metrics, read, refusal, sgg, tiny, torchrun, weights
from models import built, inference_output, training_output

from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.debias.staged import acbs, bpl_sa, ietrans, nice
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, ImageOutputs, Workshop
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

pytest_plugins = ["figures"]

# Set so that each of them changes something in so small a data set.
METHODS = {
    "cogtree": ["RH.LOSS.NAME", "cogtree"],
    "bpl_sa": ["RH.STAGES.NAME", "bpl_sa", "RH.STAGES.BPL_SA.KEPT_RELATIONS", 10],
    "nice": ["RH.STAGES.NAME", "nice", "RH.STAGES.NICE.THRESHOLDS", "(0.5, 0.5, 0.5)"],
    "ietrans": ["RH.STAGES.NAME", "ietrans", "RH.STAGES.IETRANS.COMMON_PREDICATES", 1, "RH.LOSS.NAME", "reweight"],
    "acbs": ["RH.STAGES.NAME", "acbs", "RH.STAGES.ACBS.EPOCHS", 1],
    "drm": ["RH.STAGES.NAME", "drm", "RH.PREDICTOR", "DRMPredictor", "RH.DRM.DROPOUT_RATE", 0],
}


def first_stage(method):
    return "stages/cross_entropy_no_freq" if method == "ietrans" else "stages/cross_entropy"


def stored(output):
    return torch.load(output / "model_final.pth", weights_only=True)


def test_every_registered_method_is_tried():
    assert set(STAGED_METHODS) - set(METHODS) == {"single"}


def test_bpl_sas_transition():
    matrix = bpl_sa.transition_matrix(np.array([[7, 1, 1, 0], [5, 8, 2, 0], [0, 6, 4, 0], [0, 0, 0, 0]]))
    np.testing.assert_allclose(matrix[1:3, 1:3], [[0.9, 0.1], [0.3, 0.7]], rtol=1e-6)
    np.testing.assert_allclose(matrix @ [3, 2, 0, 5], [3, 1.8, 0.6, 5], rtol=1e-6)


def test_ietrans_moves_the_general_relations_most_like_the_specific():
    """(man, horse) has 10 "on" of 1,000 and 5 "riding" of 10."""
    class_pairs, labels = np.repeat([0, 0, 1, 1], [10, 5, 990, 5]), np.repeat([1, 2, 1, 2], [10, 5, 990, 5])
    riding = np.concatenate([np.arange(10) / 100, np.full(5, 0.3), np.zeros(990), np.ones(5)])
    scores = np.column_stack([0 * riding, 1 - riding, riding])
    moved = ietrans.internal_transfer(class_pairs, labels, scores, 0.7)
    assert np.flatnonzero(moved != labels).tolist() == [3, 4, 5, 6, 7, 8, 9] and set(moved[3:15]) == {2}


def test_ietrans_gives_a_contested_relation_to_the_more_attractive_triplet():
    class_pairs, labels = np.repeat([0, 1], [3, 10]), np.array([1, 2, 3, *[1] * 9, 2])
    moved = ietrans.internal_transfer(class_pairs, labels, np.tile([0, 0.8, 0.1, 0.1], (13, 1)), 1.0)
    assert moved[:3].tolist() == [3, 2, 3]


def test_ietrans_proposes_only_predicates_seen_with_the_classes():
    best, background = ietrans.external_candidates(np.log([[1.0, 9, 1, 2]]), np.array([[False, False, True, True]]))
    assert (best[0], background[0]) == (3, pytest.approx(0.25))


@pytest.mark.parametrize(
    ("first_has_freq", "run_has_freq", "internal"),
    [(False, True, [2, 1, 2]), (True, True, [1, 1, 2]), (False, False, [1, 1, 2])],
)
def test_ietrans_adds_freq_for_the_internal_transfer_alone(first_has_freq, run_has_freq, internal):
    """The model says "on" : "riding" as 2 : 3 of every pair, and FREQ as 2 : 1 of (man, horse).

    Only their product, 4 : 3, mistakes "riding" for "on" and so moves a label. It would also label the fourth
    (man, horse) pair "on", where the model alone says "riding".
    """

    def image(number, labels, relations):
        boxes = np.tile(np.float32([0, 0, 9, 9]), (len(labels), 1))
        return ImageRecord(str(number), 10, 10, boxes, np.array(labels), np.array(relations))

    def collect(split, keep):
        pairs = [np.argwhere(~np.eye(len(record.boxes), dtype=bool)) for record in records]
        logits = [np.tile(np.log(np.float32([1, 2, 3])), (len(rows), 1)) for rows in pairs]
        return [keep(ImageOutputs(*fields, None, None, None)) for fields in zip(records, pairs, logits, strict=True)]

    records = [image(0, [1, 2, 2, 2, 2], [[0, 1, 1], [0, 2, 1], [0, 3, 2]]), image(1, [3, 3], [[0, 1, 1], [1, 0, 1]])]
    split = Split.of("train", Vocabulary(("man", "horse", "cup"), ("on", "riding")), records)
    first = SimpleNamespace(has_frequency=first_has_freq, collect=collect)
    workshop = Workshop(split, count_statistics(split), None, None, lambda with_frequency: first, None, run_has_freq)
    relations = ietrans.IETrans(common_predicates=0).prepare(workshop).relations[0]
    assert relations[:3, 2].tolist() == internal and relations[3:].tolist() == [[0, 4, 2]]


def test_ietrans_trains_its_first_model_without_freq_and_warns_of_one_with(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "own", *NO_PIXELS, *METHODS["ietrans"]))
    assert "fusion.frequency_bias" not in weights(tmp_path / "own" / first_stage("ietrans"))
    assert "The first model has FREQ" not in (tmp_path / "own/log.txt").read_text()
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "plain", *NO_PIXELS))
    given = ["RH.STAGES.FIRST_MODEL", tmp_path / "plain"]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "given", *NO_PIXELS, *METHODS["ietrans"], *given))
    assert "The first model has FREQ" in (tmp_path / "given/log.txt").read_text()


@pytest.mark.parametrize(
    "head",
    [["FrequencyPredictor"], ["GPSNetPredictor", "RH.GPSNET_MODULE.SOFTENED_PRIOR", True], ["IMPPredictor"]],
    ids=["only_freq", "gated_freq", "never_freq"],
)
def test_a_head_whose_freq_cannot_be_left_out_keeps_the_plain_first_stage(shapes, tmp_path, head):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, *METHODS["ietrans"], "RH.PREDICTOR", *head))
    assert [path.name for path in (tmp_path / "stages").iterdir()] == ["cross_entropy"]


def test_nices_confidence_model_and_final_freq(shapes, tmp_path):
    settings = [*NO_PIXELS, *METHODS["nice"], "RH.TRAIN_FREQUENCY_BIAS", False, "SOLVER.BASE_LR", 0.002]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *settings))
    final, first = stored(tmp_path), stored(tmp_path / "stages/cross_entropy")
    confidence = stored(tmp_path / "stages/learned_confidence_no_freq_lr_x0.1")
    assert "fusion.frequency_bias" not in confidence["model"]
    assert confidence["config"]["SOLVER.BASE_LR"] == pytest.approx(0.0002)
    annotated = first["statistics"]["predicate_counts"]
    assert not final["training"]["relations"]["rows"][:, 2].bincount(minlength=len(annotated))[1:].equal(annotated[1:])
    assert final["model"]["fusion.frequency_bias"].equal(first["model"]["fusion.frequency_bias"])


def test_ietrans_adds_freq_at_test_time_alone(shapes):
    model, batch, _ = built(shapes, *NO_PIXELS, "RH.STAGES.NAME", "ietrans")
    training, testing = training_output(model, batch).relations, inference_output(model, batch).relations
    assert (
        training.predicate_logits.equal(training.visual)
        and not model.relation_model.fusion.frequency_bias.requires_grad
    )
    assert testing.predicate_logits.equal(testing.visual + testing.frequency)


@pytest.mark.parametrize(("distances", "winner"), [([1, 4, 4, 900], 2), ([1, 200, 200, 900], 1), ([1, 4, 4], 1)])
def test_nices_vote(distances, winner):
    labels = torch.tensor([1, 2, 2, 3][: len(distances)])
    assert nice.vote(torch.tensor([distances]).float(), labels, 3, 200).item() == winner


def test_nices_densities_and_subsets():
    """The distances are 1, 1, 2, 8, 9 and 10, so their median is 5."""
    rng = np.random.default_rng(0)
    assert nice.densities(torch.tensor([[0.0], [1], [2], [10]]), 0.5, rng).tolist() == [2, 2, 2, 0]
    assert nice.subsets(np.array([0, 1, 20, 21, 50, 51, 90, 91]), 4).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_nice_relabels_a_stray_only_among_its_own_classes():
    rng = np.random.default_rng(0)
    features = torch.tensor(np.r_[rng.normal(0, 1, 40), rng.normal(100, 1, 40), 100, 100], dtype=torch.float32)[:, None]
    labels, class_pairs = np.repeat([1, 2, 1], [40, 40, 2]), np.repeat([0, 7], [81, 1])
    workshop = Workshop(None, None, torch.device("cpu"), rng, None, None)
    corrected = nice.NICE().corrected(features, labels, class_pairs, np.array([0, 2, 2]), workshop)
    assert np.flatnonzero(corrected != labels).tolist() == [80] and corrected[80] == 2


def test_acbs_batches_and_distillation():
    labels = np.repeat([3, 1, 7], [100, 1, 9])
    assert (
        labels[next(acbs.balanced_batches(labels, 5, np.random.default_rng(0)))].tolist() == [1] * 5 + [3] * 5 + [7] * 5
    )
    teacher = torch.tensor([[10 * math.log(3), 0]])
    assert acbs.distillation(teacher, teacher, 10) == 0
    expected = 100 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert acbs.distillation(torch.zeros(1, 2), teacher, 10).item() == pytest.approx(expected, rel=1e-5)


def test_rewriting_keeps_each_relation_with_its_image():
    relations = Ragged.of([np.array(rows, int) for rows in ([1, 2], [], [3])])
    more = Ragged.of([np.array(rows, int) for rows in ([], [8], [9])])
    result = relations.where(np.array([False, True, True])).extended(more)
    assert [result[image].tolist() for image in range(3)] == [[2], [8], [3, 9]]


@pytest.mark.parametrize("method", METHODS)
def test_a_run_resumes_in_any_stage_and_keeps_the_metrics_meaning(shapes, tmp_path, method):
    def run(name, *overrides):
        settings = ["SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2, *overrides]
        return tiny(shapes, tmp_path / name, *NO_PIXELS, *settings)

    def rewind(folder):
        (folder / "model_final.pth").unlink()
        (folder / "last_checkpoint").write_text("model_0000002.pth")

    sgg("train", *run("whole", *METHODS[method]))
    final, first = stored(tmp_path / "whole"), tmp_path / "whole" / first_stage(method)

    shutil.copytree(tmp_path / "whole/stages", tmp_path / "early/stages")
    rewind(tmp_path / "early" / first_stage(method))
    assert "at step 2" in sgg("train", *run("early", *METHODS[method]))
    again = ["early", "given"]
    assert "Earlier stage: cross" not in sgg("train", *run("given", *METHODS[method], "RH.STAGES.FIRST_MODEL", first))
    if method != "acbs":  # its final stage has no steps
        shutil.copytree(tmp_path / "whole", tmp_path / "late", ignore=lambda *_: ["stages"])
        rewind(tmp_path / "late")
        assert "Earlier stage" not in sgg("train", *run("late", *METHODS[method]))
        again.append("late")
    for name in again:
        torch.testing.assert_close(weights(tmp_path / name), final["model"], atol=0, rtol=0)

    plain = stored(first)
    assert any(not tensor.equal(final["model"][name]) for name, tensor in plain["model"].items())
    assert all(final["statistics"][n].equal(plain["statistics"][n]) for n in ("seen_triplets", "predicate_counts"))
    assert (final["training"]["relations"] is None) == (method in ("cogtree", "acbs", "drm"))
    trained = metrics(tmp_path / "whole")
    sgg("test", *run("whole", *(["RH.PREDICTOR", "DRMPredictor", "RH.DRM.DROPOUT_RATE", 0] if method == "drm" else [])))
    assert metrics(tmp_path / "whole") == trained
    assert method in read(tmp_path / "whole/inference/test/metrics.json").values()


@pytest.mark.parametrize(
    ("method", "head", "changed"),
    [
        ("bpl_sa", "MotifPredictor", {"head.product.joint", "head.classifier", "fusion"}),
        ("acbs", "DT2Predictor", {"head.classifier", "head.object_classifier"}),
    ],
)
def test_all_but_the_last_layers_stay_bit_identical(shapes, tmp_path, method, head, changed):
    sgg("train", *tiny(shapes, tmp_path, *METHODS[method], *TASKS["sgcls"], "RH.PREDICTOR", head))
    first, final = weights(tmp_path / "stages/cross_entropy"), weights(tmp_path)
    assert {name.rpartition(".")[0] for name in first if not first[name].equal(final[name])} == changed
    if method == "acbs":  # its solver is the first stage's, which is over
        run = ["train", *tiny(shapes, tmp_path, *METHODS[method], *TASKS["sgcls"], "RH.PREDICTOR", head)]
        assert all("new OUTPUT_DIR" in refusal(*run, f"SOLVER.{key}", 9) for key in ("MAX_ITER", "BASE_LR"))
    if method == "bpl_sa":
        assert stored(tmp_path)["training"]["relations"]["rows"][:, 2].bincount().max() == 10


@pytest.mark.parametrize("method", ["ietrans", "bpl_sa"])
def test_sgdet_on_listed_detections(shapes, tmp_path, method, assert_as_expected):
    sgdet = [*TASKS["sgdet"], *DETECTIONS, "RH.OBJECT_CLASSIFICATION_REFINE", 0]
    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS, *METHODS[method], *sgdet, *TWO_STEPS))
    first = stored(tmp_path / first_stage(method))["config"]
    assert first["MODEL.ROI_RELATION_HEAD.USE_GT_BOX"] == (method == "ietrans")
    assert_as_expected(training_figures(tmp_path) | {name: metrics(tmp_path)[name] for name in ("R@100", "mAP@0.5")})


def test_two_processes_derive_what_one_does(shapes, tmp_path):
    settings = [*NO_PIXELS, *METHODS["nice"], "RH.LOSS.NAME", "pcpl", "RH.CONTEXT_DROPOUT_RATE", 0]
    sgg("train", *tiny(shapes, tmp_path / "one", *settings))
    torchrun(2, "-m", "maskrcnn_benchmark", "train", *tiny(shapes, tmp_path / "two", *settings))
    one, two = (stored(tmp_path / name)["training"] for name in ("one", "two"))
    for part in ("relations", "loss", "scorers"):
        torch.testing.assert_close(one[part], two[part], atol=1e-4, rtol=1e-4)


def test_a_first_model_that_does_not_fit_is_refused(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "imp", *NO_PIXELS, "RH.PREDICTOR", "IMPPredictor"))
    run = ["train", *tiny(shapes, tmp_path / "run", *NO_PIXELS, "RH.STAGES.FIRST_MODEL", tmp_path / "imp")]
    assert "has no first stage" in refusal(*run)
    assert "was trained with MODEL.ROI_RELATION_HEAD.PREDICTOR IMPPredictor" in refusal(*run, *METHODS["bpl_sa"])
    assert "linear classifier" in refusal(*run, *METHODS["acbs"], "RH.PREDICTOR", "KERNPredictor")
    sgg(*run, *METHODS["ietrans"])  # any head's outputs will do
