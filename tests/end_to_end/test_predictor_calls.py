"""What one call of a Predictor may bring: bytes, another detector's labels, and names of its own."""

import gc
import itertools
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import NO_PIXELS, photos, sgg, tiny, write
from media_files import write_clip

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling import pretrained
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage

pytestmark = pytest.mark.xdist_group("predictor_calls")

BOXES = [[10, 10, 40, 40], [12, 45, 44, 77]]
NAMES = [
    {"classes": ["cup", "disc", "dining table"], "predicates": ["on", "beside"]},
    {"classes": ["square", "dog"]},
    {"predicates": ["chasing", "near", "under"]},
    {},
]


@pytest.fixture(scope="module")
def open_model(shapes, hub, tmp_path_factory):
    """It takes any names."""
    output = tmp_path_factory.mktemp("open")
    sgg("train", "--skip-test", *photos(shapes, hub, output, "MODEL.HUB_DETECTOR.TRAIN", "top"))
    return output


@pytest.fixture(scope="module")
def closed_model(shapes, tmp_path_factory):
    output = tmp_path_factory.mktemp("closed")
    sgg("train", "--skip-test", *tiny(shapes, output, *NO_PIXELS))
    return output


@pytest.fixture
def photo(shapes):
    return shapes / "shapes/images/val_0000.png"


def new_words(count):
    return ["".join(letters) for letters in itertools.islice(itertools.product(string.ascii_lowercase, "xy"), count)]


def test_bytes_and_open_files(open_model, photo):
    predictor = Predictor(open_model)
    expected = predictor(photo)
    with photo.open("rb") as file:
        assert expected.relations and predictor([photo.read_bytes(), file]) == [expected] * 2
    with pytest.raises(InputError, match="image 1: the image: cannot be read as an image: it is empty"):
        predictor([photo, b""])


def test_names_of_a_call_give_the_graph_of_a_predictor_with_those_names_in_any_thread(open_model, photo):
    expected = [Predictor(open_model, **names)(photo) for names in NAMES]
    assert len(set(expected)) == len(NAMES)
    predictor = Predictor(open_model)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda names: predictor(photo, **names), NAMES * 3)) == expected * 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_all_names_share_a_detector_that_was_trained_whole(device, shapes, hub, photo, tmp_path):
    def count_towers():
        gc.collect()
        return sum(type(each).__name__ == "OwlViTVisionTransformer" for each in gc.get_objects())

    sgg("train", "--skip-test", *photos(shapes, hub, tmp_path, "MODEL.HUB_DETECTOR.TRAIN", "all", "MAX_ITER", 1))
    on_device = {"MODEL.DEVICE": device}
    expected = Predictor(tmp_path, overrides=on_device, **NAMES[0])(photo)
    predictor = Predictor(tmp_path, overrides=on_device)
    predictor(photo, **NAMES[1])
    before = count_towers()
    assert predictor(photo, **NAMES[0]) == expected and count_towers() == before > 0


def test_a_call_replaces_only_the_list_that_it_gives(open_model, photo):
    predictor = Predictor(open_model, classes=["cat"], predicates=["on", "beside"])
    assert predictor(photo, classes=NAMES[0]["classes"]) == Predictor(open_model, **NAMES[0])(photo)
    assert {node.name for node in predictor(photo).objects} == {"cat"} and predictor.vocabulary.objects == ("cat",)


def test_streams_and_videos_take_names(open_model, photo, tmp_path):
    write_clip(tmp_path / "clip.mp4", range(2))
    predictor, made = Predictor(open_model), Predictor(open_model, **NAMES[0])
    assert [each.graph for each in predictor.stream(photo, **NAMES[0])] == [made(photo)]
    [(_, frame, graph)] = predictor.video(tmp_path / "clip.mp4", **NAMES[0])
    assert graph == made(frame)


def test_ever_new_names_load_nothing_and_fill_neither_memory_nor_the_disk(open_model, photo, tmp_path, monkeypatch):
    def count_models():
        gc.collect()
        return sum(type(each) is TwoStage for each in gc.get_objects())

    monkeypatch.setenv("SGG_PREPARED", str(tmp_path))
    monkeypatch.setattr(pretrained, "_MOST_FILES_OF_NAMES", 6)
    before = count_models()
    predictor = Predictor(open_model)
    predictor(photo, classes=["first"])
    monkeypatch.setattr(pretrained, "_quiet_transformers", lambda: pytest.fail("something is loaded again"))
    for word in new_words(12):
        assert {node.name for node in predictor(photo, classes=[word], predicates=[word]).objects} == {word}
    assert count_models() - before == 1 + 8
    assert len(list(tmp_path.glob("*.names"))) == 6


def test_a_closed_model_takes_a_part_of_its_names(closed_model, photo):
    given = {"boxes": BOXES, "labels": ["disc", "square"]}
    predictor = Predictor(closed_model, predicates=["touches"])
    assert predictor(photo, **given, predicates=["beside"]) == Predictor(closed_model, predicates=["beside"])(
        photo, **given
    )
    assert {edge.predicate for edge in predictor(photo, **given).relations} == {"touches"}
    with pytest.raises(InputError, match="the model has no predicate 'chasing'"):
        predictor(photo, **given, predicates=["chasing"])


@pytest.mark.parametrize("labels", [["cup", "dining table"], ["Disc", "dining_table"]])
def test_another_detectors_labels_are_taken_as_they_are(labels, open_model, photo):
    predictor = Predictor(open_model)
    graph, expected = predictor(photo, BOXES, labels), Predictor(open_model, classes=labels)(photo, BOXES, labels)
    assert [node.name for node in graph.objects] == labels
    assert [triplet[:3] for triplet in graph.triplets()] == [triplet[:3] for triplet in expected.triplets()]
    assert graph.predicate_scores == pytest.approx(expected.predicate_scores, abs=1e-6)
    _, second = predictor([photo, photo], [BOXES, BOXES], [labels, ["square", "vase"]])
    assert [node.name for node in second.objects] == ["square", "vase"]


def test_the_labels_of_a_streamed_file_too(open_model, photo, tmp_path):
    image = {"id": "a", "file": str(photo), "boxes": BOXES, "labels": ["cup", "disc"]}
    [result] = Predictor(open_model).stream(write(tmp_path / "given.json", {"images": [image]}))
    assert [node.name for node in result.graph.objects] == ["cup", "disc"]


def test_labels_that_cannot_be_taken_say_what_to_do(open_model, closed_model, photo):
    takes_any, closed = Predictor(open_model), Predictor(closed_model)
    for predictor, labels, classes, advice in [
        (closed, ["disc", "dining table"], None, "no 'dining table'.*leave its box out, or use the ready model"),
        (closed, ["disc", "square"], ["disc"], "no 'square'. Add it to `classes`"),
        (takes_any, ["disc", "cup"], ["disc"], "no 'cup'. Add it to `classes`"),
        (takes_any, ["41", "60"], None, "the name that this number stands for"),
        (takes_any, [41, 60], None, "Pass the names as text"),
        (takes_any, "ab", None, "not one string"),
    ]:
        with pytest.raises(InputError, match=advice):
            predictor(photo, BOXES, labels, classes=classes)
