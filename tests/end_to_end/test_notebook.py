"""The Python API for notebooks, and the switch that overfits."""

import h5py
import numpy as np
import pytest
import torch
from helpers import DETECTIONS, NO_PIXELS, SCR, TASKS, TINY, logged, metrics, read, sgg, tiny, weights, words

from maskrcnn_benchmark import Experiment, InputError, Predictor
from maskrcnn_benchmark.extend import LOSSES, RelationLoss

pytestmark = pytest.mark.xdist_group("notebook")
RUN = [*SCR, "SOLVER.MAX_ITER", 4, "SOLVER.LOG_PERIOD", 1]


def experiment(shapes, *settings):
    listed = words("DATASETS.ROOT", shapes, *settings)
    return Experiment(TINY, dict(zip(listed[::2], listed[1::2], strict=True)))


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook") / "run"
    sgg("train", *tiny(shapes, folder, *RUN))
    return folder


def test_its_steps_and_metrics_are_those_of_the_command(shapes, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = experiment(shapes, *RUN)
    losses = [lab.step(), lab.step(lab.batch(1))]
    lab.evaluate("val")
    lab.forward(lab.batch(0, "val"))
    losses += lab.train()
    by_step = {step: of_step["predicates"] for step, of_step in enumerate(losses, start=1)}
    assert by_step == pytest.approx(logged(run, "train/predicates"))
    assert lab.evaluate("test") == metrics(run)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(InputError, match=r"SOLVER\.MAX_ITER 4"):
        lab.step()

    for _ in range(2):
        lab.save("model_final.pth")
    torch.testing.assert_close(weights(tmp_path), weights(run), rtol=0, atol=0)
    assert Predictor("model_final.pth").task == "predcls"
    with pytest.raises(InputError, match="exists already"):
        lab.save(run / "model_final.pth")


def test_a_trained_model_opens_as_it_was_tested(run):
    lab = Experiment(weights=run)
    assert lab.evaluate("test") == metrics(run)
    with pytest.raises(InputError, match=r"set MODEL\.WEIGHT"):
        lab.step()
    with pytest.raises(InputError, match="also in the training set"):
        lab.evaluate("shapes/train.json")


def test_looking_at_batches(shapes):
    lab = experiment(shapes, *NO_PIXELS)
    images = read(shapes / "shapes/train.json")["images"]
    assert {sample.image_id for batch in lab.loader() for sample in batch.samples} == {image["id"] for image in images}
    batch = lab.batch()
    assert len(lab.draw(batch, 1).getcolors(10**6)) > 20
    counts = [len(sample.boxes) for sample in batch.samples]
    assert lab.forward(batch).pairs.segments.counts == tuple(count * (count - 1) for count in counts)
    output = lab.forward(batch, training=True)
    assert output.predicate_logits.requires_grad and output.pairs.targets.max() > 0
    with pytest.raises(InputError, match="has no batch 9"):
        lab.batch(9, "val")


def test_the_raw_outputs_of_a_split(shapes, run, tmp_path):
    lab = Experiment(weights=run)
    lab.write_outputs(tmp_path / "few.h5", "test", features=False, top_k=1)
    lab.write_outputs(tmp_path / "all.h5", "test")
    truth = read(shapes / "shapes/test.json")
    predictor = Predictor(run)
    with h5py.File(tmp_path / "all.h5") as file, h5py.File(tmp_path / "few.h5") as few:
        assert file["image_ids"].asstr()[:].tolist() == [image["id"] for image in truth["images"]]
        names = file["predicate_classes"].asstr()[:]
        for number, image in enumerate(truth["images"]):
            rows = slice(*file["pair_starts"][number : number + 2])
            pairs = [tuple(pair) for pair in file["pairs"][rows].tolist()]
            annotated = {(subject, object_): predicate for subject, object_, predicate in image["relations"]}
            assert file["targets"][rows].tolist() == [annotated.get(pair, 0) for pair in pairs]

            labels = [truth["object_classes"][label - 1] for label in image["labels"]]
            graph = predictor(shapes / "shapes" / image["file"], image["boxes"], labels, features=True)
            best = graph.relations[0]
            row = pairs.index((best.subject, best.object))
            probabilities = torch.from_numpy(file["logits"][rows][row]).softmax(0)
            assert probabilities[list(names).index(best.predicate)] == pytest.approx(best.predicate_score, abs=1e-4)
            np.testing.assert_allclose(file["pair_features"][rows][row], graph.pair_features[0], rtol=2e-3, atol=1e-3)
            kept = few["pairs"][slice(*few["pair_starts"][number : number + 2])].tolist()
            assert set(map(tuple, kept)) == {(best.subject, best.object), *annotated}
        assert "pair_features" not in few

    lab.write_outputs(tmp_path / "all.h5", "val")
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["notes"] = [1]
    with pytest.raises(InputError, match="would be overwritten"):
        lab.write_outputs(tmp_path / "mine.h5")


def test_the_raw_outputs_of_detections_are_in_the_images_own_pixels(shapes, tmp_path):
    lab = experiment(shapes, *NO_PIXELS, *TASKS["sgdet"], *DETECTIONS, "INPUT.MIN_SIZE_TEST", 64)
    lab.write_outputs(tmp_path / "outputs.h5", "test")
    first = read(shapes / "shapes/test.json")["images"][0]["id"]
    listed = [found["bbox"][:2] for found in read(shapes / "shapes/detections.json") if found["image_id"] == first]
    with h5py.File(tmp_path / "outputs.h5") as file:
        corners = file["boxes"][: file["object_starts"][1], :2]
        np.testing.assert_allclose(sorted(corners.round(2).tolist()), sorted(listed), atol=0.1)
        assert "targets" not in file


@pytest.fixture
def own_registry(monkeypatch):
    list(LOSSES)
    monkeypatch.setattr(LOSSES, "_entries", dict(LOSSES._entries))


CELL = """
from maskrcnn_benchmark.extend import LOSSES, RelationLoss
@LOSSES.register("mine")
class {name}(RelationLoss):
    def __init__(self, stats, *, {option}: float = {value}):
        super().__init__()
        self.value = {option}
    def forward(self, output, targets):
        return output.predicate_logits.sum() * 0 + self.value
"""


def test_a_cell_that_runs_again_replaces_its_part(shapes, own_registry):
    labs = {}
    for name, option, value in (("Mine", "a", 1), ("Renamed", "b", 2)):
        exec(CELL.format(name=name, option=option, value=value), {"__name__": "__main__"})
        labs[value] = experiment(shapes, *NO_PIXELS, "RH.LOSS.NAME", "mine")
    for value, lab in labs.items():  # the earlier one goes on with its own class
        assert lab.step() == {"predicates": value} and lab.evaluate()["R@100"] > 0
    with pytest.raises(InputError, match="registered twice"):
        LOSSES.register("scr")(type("Mine", (RelationLoss,), {"__module__": "__main__"}))


def test_an_edited_plugin_file_runs_again(shapes, own_registry, tmp_path):
    (tmp_path / "plugin.py").write_text("import edited_part\n")
    for value in (1, 2):
        (tmp_path / "edited_part.py").write_text(CELL.format(name="Mine", option="a", value=value))
        lab = experiment(shapes, *NO_PIXELS, "PLUGINS", tmp_path / "plugin.py", "RH.LOSS.NAME", "mine")
        assert lab.step() == {"predicates": value}


def test_one_switch_overfits_a_few_images(shapes, tmp_path):
    settings = [
        *NO_PIXELS,
        "DATASETS.OVERFIT",
        2,
        "SOLVER.MAX_ITER",
        80,
        "SOLVER.TO_VAL",
        True,
        "RH.PREDICT_USE_BIAS",
        0,
    ]
    sgg("train", *tiny(shapes, tmp_path, *settings))
    result = read(tmp_path / "inference/overfit/metrics.json")
    assert (result["images"], result["training_images"], result["metrics"]["R@20"]) == (2, 2, 1)
    assert logged(tmp_path, "val/R@20")[80] == 1 and not (tmp_path / "inference/test").exists()

    lab = experiment(shapes, *settings)
    first_two = {image["id"] for image in read(shapes / "shapes/train.json")["images"][:2]}
    assert {sample.image_id for number in range(5) for sample in lab.batch(number).samples} == first_two
    assert lab.evaluate("train")["R@20"] < 1
