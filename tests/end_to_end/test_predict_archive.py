"""The output folder of `sgg predict` is an archive: it grows, and no finished work is lost."""

import csv
import random
import shutil
import signal

import av
import numpy as np
import pytest
from helpers import NO_PIXELS, REPOSITORY, TASKS, edited, metrics, read, refusal, sgg, tiny, torchrun, write
from media_files import write_clip
from signalled import signalled

from maskrcnn_benchmark import InputError, Predictor
from maskrcnn_benchmark.config import plugins
from maskrcnn_benchmark.inference.archive import Archive
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.runs.folders import OutputFolder

pytestmark = pytest.mark.xdist_group("predict_archive")


@pytest.fixture(scope="module")
def models(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    sgg("train", "--skip-test", *tiny(shapes, root / "detector", "MODEL.RELATION_ON", False))
    detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector"]
    sgg("train", "--skip-test", *tiny(shapes, root / "sgdet", *TASKS["sgdet"], *detector))
    sgg("train", *tiny(shapes, root / "boxes", *NO_PIXELS))
    return root


@pytest.fixture
def predict(models, tmp_path):
    def arguments(given, *more, model="sgdet", output=tmp_path / "out"):
        options = ["--top-k", 3, "--draw", 1, "--all-triplets", "TEST.IMS_PER_BATCH", 2]
        return ["predict", "--weights", models / model, "--input", given, "--output", output, *options, *more]

    return arguments


@pytest.fixture
def folder_of(shapes, tmp_path):
    def folder(name, **numbers):
        """Some of the drawings, by the stems that they get."""
        (tmp_path / name).mkdir(exist_ok=True)
        for stem, number in numbers.items():
            shutil.copy(shapes / f"shapes/images/val_{number:04d}.png", tmp_path / name / f"{stem}.png")
        return tmp_path / name

    return folder


@pytest.fixture
def predicted(monkeypatch):
    """Gains the id of each image that a model is run on."""
    ids, original = [], TwoStage.checked_predictions

    def noted(model, batch, *arguments):
        ids.extend(sample.image_id for sample in batch.samples)
        return original(model, batch, *arguments)

    monkeypatch.setattr(TwoStage, "checked_predictions", noted)
    return ids


def visible(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if "/." not in f"/{name}"}


def by_id(folder):
    """All that the folder holds of each image. It checks that the files agree with each other."""
    with (folder / "triplets.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    features = {str(np.load(file)["id"]): np.load(file)["pairs"].tobytes() for file in folder.glob("features/**/*.npz")}
    graphs = read(folder / "predictions.json")
    assert [row["image"] for row in rows] == [key for key in graphs for _ in graphs[key]["rel_pairs"]]
    pictures = {row["image"]: (folder / row["picture"]).read_bytes() for row in rows if row["picture"]}
    return {key: (graph, pictures.get(key), features.get(key)) for key, graph in graphs.items()}


def test_only_what_is_new_is_predicted_and_earlier_graphs_stay(predict, folder_of, predicted, tmp_path):
    sgg(*predict(folder_of("monday", a=0, b=1)))
    before = by_id(tmp_path / "out")
    assert "3 images are in" in sgg(*predict(folder_of("tuesday", c=2)))
    assert "of which 1 is new" in sgg(*predict(folder_of("monday", d=3)))
    after = by_id(tmp_path / "out")
    assert predicted == list(after) == ["a.png", "b.png", "c.png", "d.png"]
    assert all(after[key] == before[key] for key in before)


def test_the_latest_input_has_its_names_and_earlier_ones_get_a_number(predict, folder_of, predicted, tmp_path):
    days, alone = [folder_of("monday", a=0), folder_of("tuesday", a=1)], []
    for number, day in enumerate(days):
        write_clip(day / "clip.mp4", range(20 * number, 20 * number + 3))
        sgg(*predict(day, "--features", output=tmp_path / f"of_{day.name}"))
        alone.append(by_id(tmp_path / f"of_{day.name}"))
    assert alone[0]["a.png"] != alone[1]["a.png"] and alone[0]["clip.mp4@0.000"] != alone[1]["clip.mp4@0.000"]

    sgg(*predict(days[0], "--features"))
    for latest in (1, 0):
        predicted.clear()
        sgg(*predict(days[latest], "--features"))
        earlier = alone[1 - latest]
        numbered = {"a.png~1": earlier["a.png"], "clip.mp4~1@0.000": earlier["clip.mp4@0.000"]}
        assert by_id(tmp_path / "out") == alone[latest] | numbered
        assert np.load(tmp_path / "out/features/a.npz")["id"] == "a.png"
    assert not predicted


def test_given_boxes_are_part_of_the_content_and_the_archive_is_scored(predict, models, shapes, predicted, tmp_path):
    def relabel(content):
        content["images"][1]["labels"][0] = content["images"][1]["labels"][0] % 5 + 1

    test = edited(shapes / "shapes/test.json", tmp_path / "test.json", lambda content: None)
    for given in (edited(test, tmp_path / "wrong.json", relabel), shapes / "shapes/train.json", test):
        predicted.clear()
        sgg(*predict(given, "--no-pictures", "--top-k", 100, model="boxes"))
    assert predicted == ["test_0001"]

    score = ["score", "--predictions", tmp_path / "out/predictions.json", "--task", "predcls", "--output"]
    sgg(*score, tmp_path / "test_scores.json", "--ground-truth", test)
    result = read(tmp_path / "test_scores.json")
    assert result["metrics"]["R@20"] == pytest.approx(metrics(models / "boxes")["R@20"])
    assert "training_images" not in result
    sgg(*score, tmp_path / "train_scores.json", "--ground-truth", shapes / "shapes/train.json")
    assert read(tmp_path / "train_scores.json")["training_images"] == len(read(shapes / "shapes/train.json")["images"])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (["--top-k", 2], "top_k=3"),
        (["--predicates", "above"], "predicates="),
        (["TEST.RELATION.SCORER.NAME", "mixture"], "SCORER.NAME=softmax"),
        (["--weights", "OTHER"], "earlier_weights"),
    ],
)
def test_another_model_or_other_settings_move_the_output_aside(predict, models, shapes, change, name, tmp_path):
    command = predict(shapes / "shapes/val.json", "--no-pictures", model="boxes")
    if "OTHER" in change:
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / "other", *NO_PIXELS, "SEED", 5))
        change = ["--weights", tmp_path / "other"]
    sgg(*command)
    before = visible(tmp_path / "out")
    printed = sgg(*command, *change)
    [aside] = (tmp_path / "out/earlier").iterdir()
    assert aside.name.startswith(name) and f"The earlier output is now in {aside}: " in printed
    assert visible(aside) == before and (tmp_path / "out/predictions.json").read_bytes() != before["predictions.json"]
    assert "of which 0 are new" in sgg(*command, "--output", aside)


def test_an_output_of_an_older_release_moves_aside(predict, folder_of, tmp_path):
    """Such a folder has the list of its files, and no store."""
    sgg(*predict(folder_of("monday", a=0)))
    shutil.rmtree(tmp_path / "out/.sgg-predictions-store")
    before = visible(tmp_path / "out")
    sgg(*predict(folder_of("tuesday", b=1)))
    assert visible(tmp_path / "out/earlier/release=older") == before and list(by_id(tmp_path / "out")) == ["b.png"]


def test_deleted_files_are_made_again(predict, folder_of, predicted, tmp_path):
    command = predict(folder_of("in", a=0, b=1, c=2), "--features")
    sgg(*command)
    before = visible(tmp_path / "out")
    for name in ("triplets.csv", "predictions.json", "pictures/a.jpg", "features/c.npz"):
        (tmp_path / "out" / name).unlink()
    sgg(*command)
    assert visible(tmp_path / "out") == before and predicted[3:] == ["c.png"]


def test_a_table_that_the_user_saves_meanwhile_costs_nothing(predict, folder_of, tmp_path, monkeypatch):
    sgg(*predict(folder_of("in", a=0), "--no-pictures"))
    table, finish = tmp_path / "out/triplets.csv", Archive.finish
    monkeypatch.setattr(Archive, "finish", lambda *arguments: (finish(*arguments), table.write_text("checked")))
    assert "triplets__new.csv" in sgg(*predict(folder_of("in", b=1), "--no-pictures"))
    assert table.read_text() == "checked" and "b.png" in (tmp_path / "out/triplets__new.csv").read_text()
    assert list(read(tmp_path / "out/predictions.json")) == ["a.png", "b.png"]


@pytest.fixture
def beside_the_examples(tmp_path, monkeypatch):
    """Their parts are forgotten afterwards."""
    monkeypatch.chdir(shutil.copytree(REPOSITORY / "examples", tmp_path / "examples"))
    yield
    (tmp_path / "examples/my_model.py").unlink()
    plugins.forget_edited_plugins()


def test_a_plug_in_kind_of_model_and_a_command_that_failed_at_once(predict, shapes, beside_the_examples, tmp_path):
    sgg("train", "--config-file", "my_model.yaml", "ROOT", shapes, "MAX_ITER", 2, "OUTPUT_DIR", tmp_path / "run")
    command = predict(shapes / "shapes/test.json", "--no-pictures", "PLUGINS", "my_model.py", model=tmp_path / "run")
    assert "features come from" in refusal(*command, "--features")
    sgg(*command)
    assert len(by_id(tmp_path / "out")) == 7 and not (tmp_path / "out/earlier").exists()


def test_a_second_command_is_refused_before_it_predicts(predict, folder_of, predicted, tmp_path):
    with OutputFolder(tmp_path / "out", "predictions").exclusive():
        assert "another command is writing" in refusal(*predict(folder_of("in", a=0)))
    assert not predicted and not visible(tmp_path / "out")


def test_python_streams_what_the_command_writes(predict, models, folder_of, tmp_path):
    folder = folder_of("in", a=0, b=1, c=2)
    write_clip(folder / "clip.mp4", range(15))
    (folder / "empty.png").touch()
    assert "empty.png" in refusal(*predict(folder, "--no-pictures"))
    graphs = {}
    with pytest.raises(InputError, match=r"empty\.png"):
        for each in Predictor(models / "sgdet", overrides={"TEST.IMS_PER_BATCH": 2}).stream(folder, top_k=3):
            graphs[each.id] = [relation.predicate_score for relation in each.graph.relations]
    assert graphs == {key: graph["rel_scores"] for key, graph in read(tmp_path / "out/predictions.json").items()}
    assert list(graphs) == ["a.png", "b.png", "c.png", "clip.mp4@0.000", "clip.mp4@1.000"]


def test_processes_share_the_photographs_and_the_videos(predict, folder_of, tmp_path):
    folder = folder_of("in", a=0, b=1, c=2)
    for name, length in {"long.mp4": 35, "short.mp4": 3}.items():
        write_clip(folder / name, range(length))
    command = predict(folder, "--features", "TEST.IMS_PER_BATCH", 1)
    sgg(*command, "--output", tmp_path / "alone")
    torchrun(2, "-m", "maskrcnn_benchmark", *command)
    assert visible(tmp_path / "out") == visible(tmp_path / "alone")


@pytest.mark.slow
def test_processes_share_upstreams_custom_evaluation(models, folder_of, tmp_path):
    command = ["test", "--config-file", models / "sgdet/config.yml", "TEST.IMS_PER_BATCH", 1, "TEST.CUSTUM_EVAL", True]
    command += ["TEST.CUSTUM_PATH", folder_of("in", a=0, b=1, c=2), "DETECTED_SGG_DIR"]
    sgg(*command, tmp_path / "alone")
    torchrun(2, "-m", "maskrcnn_benchmark", *command, tmp_path / "out")
    assert visible(tmp_path / "out") == visible(tmp_path / "alone") and len(visible(tmp_path / "out")) == 2


@pytest.fixture
def mixed(predict, folder_of):
    """The command for three photographs and three frames."""
    folder = folder_of("in", a=0, b=1, c=2)
    write_clip(folder / "clip.mp4", range(25))
    return predict(folder, "--features")


@pytest.mark.parametrize(("number", "graph", "kept"), [(signal.SIGINT, 0, 2), (signal.SIGTERM, 4, 5)])
def test_a_stopped_command_says_what_is_kept_and_goes_on(mixed, predicted, number, graph, kept, tmp_path):
    _, _, touches = signalled([*mixed, "--output", tmp_path / "whole"], tmp_path / "whole")
    # A graph is saved right after its features.
    savings = [n for n, name in enumerate(touches) if name.endswith(".part") and ".npz" in touches[n - 1]]
    code, errors, _ = signalled(mixed, tmp_path / "out", number, savings[graph])
    assert code == 130 and f"Predictions for {kept} images are in {tmp_path / 'out'}" in errors
    whole, so_far = by_id(tmp_path / "whole"), by_id(tmp_path / "out")
    assert list(so_far) == list(whole)[:kept] and all(all(files) for files in so_far.values())
    for video in (tmp_path / "out").glob("videos/*"):
        with av.open(str(video)) as container:
            assert len(list(container.decode(video=0))) == kept - 3
    sgg(*mixed)
    assert predicted == list(whole)[kept:] and visible(tmp_path / "out") == visible(tmp_path / "whole")


def test_a_kill_while_drawing_costs_no_graph(mixed, predicted, tmp_path):
    _, _, touches = signalled([*mixed, "--output", tmp_path / "whole"], tmp_path / "whole")
    first_picture = next(moment for moment, name in enumerate(touches) if ".jpg" in name)
    assert signalled(mixed, tmp_path / "out", signal.SIGKILL, first_picture)[0] == -signal.SIGKILL
    sgg(*mixed)
    assert predicted[0] == "c.png" and visible(tmp_path / "out") == visible(tmp_path / "whole")


@pytest.mark.parametrize(
    ("earlier", "rounds"),
    [
        ("same names", 2),
        *(pytest.param(earlier, 12, marks=pytest.mark.slow) for earlier in ("nothing", "same names", "other settings")),
    ],
)
def test_after_kills_the_same_command_ends_as_an_unbroken_one(mixed, folder_of, earlier, rounds, tmp_path):
    command = [*mixed, "TEST.IMS_PER_BATCH", 1]  # in another batch, a score may round otherwise
    start, whole, output = tmp_path / "start", tmp_path / "whole", tmp_path / "out"
    start.mkdir()
    if earlier != "nothing":
        settings = ["--top-k", 2] if earlier == "other settings" else []
        sgg(*command, "--input", folder_of("earlier", a=3), "--output", start, *settings)
    _, _, touches = signalled([*command, "--output", shutil.copytree(start, whole)], whole)
    rng = random.Random(earlier)
    for _ in range(rounds):
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(start, output)
        moments = [rng.randrange(len(touches)), rng.randrange(len(touches) // 2)]
        codes = [signalled(command, output, signal.SIGKILL, moment)[0] for moment in moments]
        assert codes[0] == -signal.SIGKILL
        sgg(*command)
        assert visible(output) == visible(whole), moments
        assert not list(output.rglob("*.partial"))


def test_a_graph_that_was_cut_short_on_the_disk_is_predicted_again(predict, predicted, tmp_path):
    command = predict(write_clip(tmp_path / "clip.mp4", range(25)))
    sgg(*command)
    whole = visible(tmp_path / "out")
    [done] = (tmp_path / "out").glob(".*/*.done")
    done.with_suffix(".part").write_bytes(done.read_bytes()[:-50])
    done.unlink()
    sgg(*command)
    assert visible(tmp_path / "out") == whole and predicted[3:] == ["clip.mp4@2.000"]


def test_an_export_moves_another_model_aside(models, tmp_path):
    export = ["export", "--output", tmp_path]
    for _ in range(2):
        sgg(*export, "--weights", models / "boxes")
    mine = visible(tmp_path)
    write(tmp_path / "notes.json", "mine")
    printed = sgg(*export)
    [aside] = (tmp_path / "earlier").iterdir()
    assert str(aside) in printed and visible(aside) == mine
    assert Predictor(aside).vocabulary != Predictor(tmp_path).vocabulary and read(tmp_path / "notes.json") == "mine"
