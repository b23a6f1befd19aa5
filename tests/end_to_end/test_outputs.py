"""No command replaces a file of the user's, loses a result, or leaves a stale file beside a new one."""

import shutil

import pytest
import torch
from helpers import NO_PIXELS, TASKS, metrics, read, refusal, sgg, tiny, write
from PIL import Image

from maskrcnn_benchmark import InputError, Predictor

pytestmark = pytest.mark.xdist_group("outputs")
MIXTURE = ["TEST.RELATION.SCORER.NAME", "mixture"]


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    output = tmp_path_factory.mktemp("trained")
    sgg("train", *tiny(shapes, output, *NO_PIXELS, *TASKS["sgcls"], "SOLVER.TO_VAL", True, "SOLVER.MAX_ITER", 20))
    return output


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def data(shapes, tmp_path):
    """A user's data set of two images, with the photographs in pictures/."""
    content, folder = read(shapes / "shapes/val.json"), tmp_path / "data"
    (folder / "pictures").mkdir(parents=True)
    del content["images"][2:]
    for image in content["images"]:
        shutil.copy(shapes / "shapes" / image["file"], folder / f"pictures/{image['id']}.jpg")
        image["file"] = f"pictures/{image['id']}.jpg"
    write(folder / "val.json", content)
    return folder


def contents(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if "/." not in f"/{name}"}


def predict(run, data, output, *more):
    return ["predict", "--weights", run, "--input", data / "val.json", "--output", output, *more]


def test_predicting_into_the_data_sets_folder_leaves_its_photographs(trained, data):
    before = contents(data)
    assert "would be overwritten" in refusal(*predict(trained, data, data))
    assert contents(data) == before
    sgg(*predict(trained, data, data, "--no-pictures"))
    assert before.items() < contents(data).items()


@pytest.mark.parametrize(
    "name", ["classes.json", "triplets.csv", "predictions.json", "features/val_0000.npz", "pictures"]
)
def test_predicting_leaves_any_file_of_the_users(trained, data, tmp_path, name):
    write(tmp_path / "out" / name, "mine")
    assert name in refusal(*predict(trained, data, tmp_path / "out", "--features"))
    assert contents(tmp_path / "out") == {name: b'"mine"'}


def test_predicting_again_leaves_nothing_stale(trained, data, tmp_path):
    output = tmp_path / "out"
    sgg(*predict(trained, data, output, "--features"))
    write(output / "pictures/val_0001.jpg", "touched up")
    write(output / "notes.json", "mine")
    earlier = contents(output)
    sgg(*predict(trained, data, output, "--no-pictures"))
    aside = contents(output / "earlier/draw=20,features=True")
    assert aside | {"notes.json": b'"mine"'} == earlier
    in_place = {name for name in contents(output) if not name.startswith("earlier/")}
    assert in_place == {"predictions.json", "classes.json", "triplets.csv", "objects.csv", "notes.json"}
    assert not (output / "features").exists()


def test_a_failed_prediction_leaves_the_earlier_one(run, data, tmp_path):
    sgg(*predict(run, data, tmp_path / "out", "--features", "--no-pictures"))
    before = contents(tmp_path / "out")
    content = torch.load(run / "model_final.pth", weights_only=True)
    content["model"]["head.roles.bias"].fill_(torch.nan)
    torch.save(content, run / "model_final.pth")
    assert "NaN" in refusal(*predict(run, data, tmp_path / "out"))
    assert contents(tmp_path / "out") == before


def test_a_drawing_never_replaces_its_photograph(trained, data):
    photograph = data / "pictures/val_0000.jpg"
    predictor = Predictor(trained)
    graph = predictor(photograph, [[1, 1, 20, 20]])
    for image in (photograph, Image.open(photograph).convert("RGB")):
        with pytest.raises(InputError, match="would be overwritten"):
            predictor.draw(graph, image, photograph)
    for suffix in ("png", "jpg", "svg", "pdf") * 2:
        predictor.draw(graph, photograph, data / f"graph.{suffix}")


def test_every_result_of_a_run_is_kept_and_reported(run):
    def test(*overrides):
        sgg("test", "--config-file", run / "config.yml", *overrides)
        return metrics(run)

    plain = metrics(run)
    write(run / "inference/test/notes.json", "mine")
    figures = [
        test(*MIXTURE, "TEST.RELATION.SCORER.MIXTURE.A", 1),
        test(*TASKS["predcls"], "RH.USE_GT_OBJECT_LABEL", True),
    ]
    test("MODEL.WEIGHT", run / "model_best.pth")
    assert metrics(run, "test__SCORER.NAME=softmax") == plain != figures[0]
    assert read(run / "inference/test__SCORER.NAME=softmax/notes.json") == "mine"
    kept = [read(file)["metrics"] for file in run.glob("inference/*/metrics.json")]
    assert len(kept) == 4 and all(each in kept for each in figures)
    printed = sgg("report", run, "--no-page")
    assert all(text in printed for text in ("MOTIFS + mixture", "PredCls", "model_best.pth", "model_final.pth"))

    assert test() == test() == plain
    assert len(list(run.glob("inference/*/metrics.json"))) == 4  # the same test is kept once
    assert read(run / "inference/test__SCORER.NAME=softmax/notes.json") == "mine"


def test_a_copied_or_edited_result_is_kept(run):
    shutil.copytree(run / "inference/test", run / "inference/test__paper")
    with (run / "inference/test/config.yml").open("a") as file:
        file.write("# the one in Table 1\n")
    (run / "curves").mkdir()
    write(run / "curves/my_points.json", {"a": 1})
    for _ in range(2):
        sgg("test", "--config-file", run / "config.yml")
    assert {folder.name for folder in (run / "inference").iterdir()} == {"test", "test__paper", "test__earlier"}
    assert "Table 1" in (run / "inference/test__earlier/config.yml").read_text()


def test_pruning_leaves_a_model_that_the_user_has_kept(run):
    shutil.copy(run / "model_final.pth", run / "model_0000020.pth")
    sgg("train", "--config-file", run / "config.yml", "SOLVER.MAX_ITER", 26, "SOLVER.CHECKPOINT_PERIOD", 1)
    assert sorted(int(path.stem[-2:]) for path in run.glob("model_0*.pth")) == [20, 23, 24, 25]


def test_a_run_copied_without_its_hidden_files_resumes(run):
    for hidden in list(run.rglob(".sgg-*")):
        hidden.unlink()
    assert "step 21/21" in sgg("train", "--config-file", run / "config.yml", "SOLVER.MAX_ITER", 21)


def test_a_foreign_file_among_the_results_moves_aside(run):
    write(run / "inference/test/metrics.json", "another program's")
    sgg("test", "--config-file", run / "config.yml")
    assert read(run / "inference/test__earlier/metrics.json") == "another program's"


def test_an_earlier_curve_is_kept(run):
    command = ["curve", "--config-file", run / "config.yml", "--points", 2]
    for weights in ("model_final.pth", "model_best.pth", "model_best.pth"):
        sgg(*command, "MODEL.WEIGHT", run / weights)
    names = {name.rpartition(".")[0] for name in contents(run / "curves")}
    assert names == {"mixture", "mixture__weights=model_final.pth"} and len(contents(run / "curves")) == 6

    (run / "curves/mixture.png").write_text("mine")
    sgg(*command, "MODEL.WEIGHT", run / "model_best.pth")
    sgg(*command, "MODEL.WEIGHT", run / "model_best.pth", "--best", "mR@100")
    assert (run / "curves/mixture__earlier.png").read_text() == "mine"
    assert (run / "curves/mixture__best=F_100.json").exists()


@pytest.mark.parametrize("name", ["config.yml", "record.json", "model_best.pth", "model_final.pth"])
def test_training_leaves_any_file_of_the_users(shapes, tmp_path, name):
    (tmp_path / name).write_text("SEED: 3  # mine")
    assert name in refusal("train", *tiny(shapes, tmp_path, *NO_PIXELS, "SOLVER.TO_VAL", True))
    assert (tmp_path / name).read_text() == "SEED: 3  # mine"


def test_the_comments_of_an_edited_saved_config_are_kept(run):
    text = (run / "config.yml").read_text().replace("MAX_ITER: 20", "MAX_ITER: 21  # a little longer")
    (run / "config.yml").write_text(text)
    assert "step 21/21" in sgg("train", "--config-file", run / "config.yml")
    assert (run / "config.earlier_1.yml").read_text() == text


def test_a_report_replaces_only_its_own_tables(trained, tmp_path):
    sgg("report", trained, "--output", tmp_path)
    with (tmp_path / "tables.tex").open("a") as file:
        file.write("% polished for the paper\n")
    before = contents(tmp_path)
    assert "tables.tex: would be overwritten" in refusal("report", trained, "--output", tmp_path)
    assert contents(tmp_path) == before


def test_scores_replace_only_scores(shapes, run, tmp_path):
    command = ["score", "--ground-truth", shapes / "shapes/test.json", "--task", "sgcls"]
    command += ["--predictions", run / "inference/test/predictions.h5", "--output"]
    for _ in range(2):
        sgg(*command, tmp_path / "scores.json")
    for path in (write(tmp_path / "mine.json", {}), run / "inference/test/metrics.json", run / "model_final.pth"):
        assert "would be overwritten" in refusal(*command, path)


def test_the_demo_leaves_a_data_set_that_is_in_its_way(tmp_path):
    write(tmp_path / "shapes/train.json", "mine")
    assert "train.json: would be overwritten" in refusal("demo", "--output", tmp_path)
    assert contents(tmp_path) == {"shapes/train.json": b'"mine"'}
