"""In a video, objects keep their ids, and the relations that last are events."""

import csv
import signal
from dataclasses import asdict, replace

import av
import numpy as np
import pytest
from helpers import TASKS, read, refusal, sgg, tiny
from PIL import Image
from signalled import signalled

from benchmarks import video_events
from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.data.readers.videos import Frame, read_frames
from maskrcnn_benchmark.drawing.video import drawn_video
from maskrcnn_benchmark.inference.events import Event
from maskrcnn_benchmark.inference.tracking import TrackedVideo, Tracker
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage
from maskrcnn_benchmark.structures.named_graph import NamedGraph, SceneObject
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

pytestmark = pytest.mark.xdist_group("video_events")

NAMES = Vocabulary.from_lists(["person", "man", "horse"], ["near", "behind"])
PERSON, MAN, HORSE = 1, 2, 3
LEFT, RIGHT = [20, 40, 49, 79], [60, 40, 99, 79]


@pytest.fixture(scope="module")
def model(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    sgg("train", "--skip-test", *tiny(shapes, root / "detector", "MODEL.RELATION_ON", False))
    detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector"]
    sgg("train", "--skip-test", *tiny(shapes, root / "sgdet", *TASKS["sgdet"], *detector))
    return root / "sgdet"


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_pictures(path, pictures, rate=10):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, width=pictures[0].width, height=pictures[0].height)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))
    return path


def scenery(seed):
    blotches = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
    return Image.fromarray(blotches).resize((320, 240), Image.Resampling.BICUBIC)


def test_a_pan_is_measured_and_a_cut_is_found_between_the_sampled_frames(tmp_path):
    pan = [scenery(0).crop((4 * step, 100 - step, 4 * step + 160, 220 - step)) for step in range(23)]
    still = [scenery(1).crop((0, 0, 160, 120))] * 14
    frames = list(read_frames(write_pictures(tmp_path / "a.mp4", pan + still), 1))
    assert [frame.follows_cut for frame in frames] == [False, False, False, True]
    spans = [(frame.start, frame.end) for frame in frames]
    assert np.allclose(spans, [(0, 0.5), (0.5, 1.5), (1.5, 2.3), (2.3, 3.7)])
    expected = [(0, 0), (40 / 160, -10 / 120), (80 / 160, -20 / 120), (0, 0)]
    assert np.allclose([frame.camera for frame in frames], expected, atol=0.03)


def test_changing_light_is_no_cut(tmp_path):
    pictures = [scenery(0)] * 10 + [scenery(0).point(lambda level: level // 3)] * 10
    assert not any(frame.follows_cut for frame in read_frames(write_pictures(tmp_path / "a.mp4", pictures), 2))


def seen(near=0.0, behind=0.0, left=PERSON, shift=0):
    """Somebody, unless `left` is None, and a horse."""
    boxes, scores = np.array([LEFT, RIGHT], float) + np.array([shift, 0, shift, 0]), np.full(2, 0.9)
    if left is None:
        return Prediction(boxes[1:], np.array([HORSE]), scores[1:], np.zeros((0, 2), int), np.zeros((0, 3)))
    predicates = np.array([[1 - near - behind, near, behind]])
    return Prediction(boxes, np.array([left, HORSE]), scores, np.array([[0, 1]]), predicates)


def tracked(predictions, fps=1, cut_at=None, pan=0.0):
    """The shown graphs, and the events."""
    image, predicted = Image.new("RGB", (400, 120)), []
    for number, prediction in enumerate(predictions):
        span = max(number - 0.5, 0) / fps, (number + 0.5) / fps
        frame = Frame(number / fps, image, *span, number == cut_at, (pan * number, 0.0))
        predicted.append((frame, NamedGraph.of(prediction, NAMES, image.size)))
    video = TrackedVideo(predicted, Tracker(fps, None))
    return [graph for _, _, graph in video], video.events()


def spans_of(events):
    return [(event.predicate, event.start, event.end) for event in events]


def test_an_event_has_its_objects_its_time_and_its_mean_score():
    _, events = tracked([seen(), seen(0.8), seen(0.9), seen(1.0), seen(), seen(), seen(0.9), seen(0.9)])
    assert events == [Event("person", "near", "horse", 0, 1, 0.5, 3.5, 0.729)]  # 0.9 for the pair and for each object


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ([seen(left=None)] * 3, [("near", 0, 8.5)]),
        ([seen(left=None)] * 4, [("near", 0, 2.5), ("near", 6.5, 9.5)]),
        ([seen()], [("near", 0, 6.5)]),
        ([seen()] * 2, [("near", 0, 2.5), ("near", 4.5, 7.5)]),
        ([seen(left=None)] * 2 + [seen()] * 2, [("near", 0, 3.5), ("near", 6.5, 9.5)]),
        ([seen(0.4, 0.5)] * 3, [("near", 0, 8.5)]),
        ([seen(0.0, 0.9)] * 3, [("near", 0, 2.5), ("behind", 2.5, 5.5), ("near", 5.5, 8.5)]),
    ],
    ids=[
        "hidden",
        "hidden for long",
        "missed once",
        "apart",
        "parting unseen",
        "either predicate",
        "another predicate",
    ],
)
def test_what_an_event_outlasts(middle, expected):
    _, events = tracked([seen(0.9)] * 3 + middle + [seen(0.9)] * 3)
    assert spans_of(events) == expected


@pytest.mark.parametrize(("scores", "count"), [({"near": 0.9}, 1), ({"behind": 0.9}, 2)])
def test_only_a_mutual_relation_is_the_same_in_the_other_direction(scores, count):
    turned = replace(seen(**scores), pairs=np.array([[1, 0]]))
    _, events = tracked([seen(**scores)] * 3 + [turned] * 3)
    assert len(events) == count


def test_the_two_directions_of_a_mutual_relation_add_up():
    halves = replace(seen(), pairs=np.array([[0, 1], [1, 0]]), predicate_scores=np.array([[0.7, 0.3, 0]] * 2))
    _, events = tracked([halves] * 3)
    assert [event.score for event in events] == [0.486]  # 0.6 x 0.9 x 0.9


def test_a_cut_ends_ids_and_events_although_nothing_has_moved():
    graphs, events = tracked([seen(0.9)] * 6, cut_at=3)
    assert [graph.labels() for graph in graphs] == [["person 0", "horse 1"]] * 3 + [["person 2", "horse 3"]] * 3
    assert spans_of(events) == [("near", 0, 2.5), ("near", 2.5, 5.5)]


def test_ids_outlast_a_quick_pan():
    graphs, _ = tracked([seen(0.9, shift=300), seen(0.9)], pan=300 / 400)
    assert graphs[0].labels() == graphs[1].labels()


def test_an_id_has_one_name():
    graphs, _ = tracked([seen(0.9, left=label) for label in [PERSON, PERSON, MAN, PERSON, PERSON, *[MAN] * 3]])
    assert [graph.sentences() for graph in graphs[:7]] == [["person 0 is near horse 1."]] * 7
    assert graphs[-1].sentences() == ["man 2 is near horse 1."]


def test_an_object_stays_through_a_moment_of_doubt_but_does_not_appear_in_one():
    doubtful = replace(seen(), scores=np.array([0.1, 0.9]))
    graphs, _ = tracked([doubtful, seen(), *[doubtful] * 3])
    assert [len(graph.objects) for graph in graphs] == [1, 2, 2, 2, 1]


def test_a_relation_does_not_flicker_at_a_high_rate():
    scores = [0.9] * 10 + [0.0, 0.9] * 5 + [0.0] * 10 + [0.9] + [0.0] * 5
    graphs, _ = tracked([seen(score) for score in scores], fps=10)
    is_shown = [bool(graph.relations) for graph in graphs]
    assert all(is_shown[:20]) and not any(is_shown[24:])


@pytest.mark.parametrize("seed", range(3))
def test_any_detections_are_tracked_alike_twice_and_keep_their_boxes(seed):
    rng, predictions = np.random.default_rng(seed), []
    for count in rng.integers(0, 8, 25):
        corners = rng.integers(-1, 12, (count, 2)) * 12.0  # on a grid, so that there are ties
        boxes = np.hstack([corners, corners + rng.integers(0, 3, (count, 2)) * 12])
        pairs = np.argwhere(~np.eye(count, dtype=bool))
        scores = rng.dirichlet(np.ones(3), len(pairs))
        predictions.append(Prediction(boxes, rng.integers(1, 4, count), rng.random(count), pairs, scores))
    graphs, events = tracked(predictions)
    assert (graphs, events) == tracked(predictions) and any(graph.relations for graph in graphs)
    names = {}
    for graph, prediction in zip(graphs, predictions, strict=True):
        assert len({node.id for node in graph.objects}) == len(graph.objects)
        for node in graph.objects:
            assert list(node.box) in prediction.boxes.tolist() and names.setdefault(node.id, node.name) == node.name


def test_the_events_of_drawn_videos_are_found(model, shapes, tmp_path, monkeypatch):
    """The benchmark, with the truth in place of a trained model: shuffled, and with boxes that shake."""
    films = {f"={seed}.mp4": video_events.film(seed, ("cross", "hide", "pan")) for seed in range(4)}
    names, rng = read(shapes / "shapes/train.json"), np.random.default_rng(0)

    def look(sample):
        video, _, seconds = sample.image_id.rpartition("@")
        moment = films[video][round(float(seconds) * video_events.RATE)]
        visible = rng.permutation(moment.visible()).tolist()
        related = [each for each in moment.relations() if {each[1], each[2]} <= set(visible)]
        scores = np.zeros((len(related), 1 + len(names["predicate_classes"])))
        for row, (predicate, *_) in enumerate(related):
            scores[row, [0, 1 + names["predicate_classes"].index(predicate)]] = 0.1, 0.9
        pairs = np.array([[visible.index(first), visible.index(second)] for _, first, second in related], int)
        boxes = (moment.boxes()[visible] + rng.normal(0, 1, (len(visible), 4))) * sample.size[0] / 256
        labels = np.array([1 + names["object_classes"].index(moment.kinds[shape]) for shape in visible])
        return Prediction(boxes, labels, np.full(len(visible), 0.9), pairs.reshape(-1, 2), scores)

    monkeypatch.setattr(TwoStage, "checked_predictions", lambda _, batch, *__: [*map(look, batch.samples)])
    counts = video_events.measure(str(model), tmp_path, films, ["--no-pictures"])
    assert counts["found"] >= 0.9 * counts["lasting"] > 15 and counts["false"] <= 0.1 * counts["reported"]

    graphs = read(tmp_path / "graphs/predictions.json")
    for row in table(tmp_path / "graphs/objects.csv"):
        box = graphs[row["image"].removeprefix("'")]["bbox"][int(row["box"])]
        assert box == pytest.approx([float(row[corner]) for corner in ("x1", "y1", "x2", "y2")], abs=1e-3)
    assert {row["video"] for row in table(tmp_path / "graphs/events.csv")} == {f"'{name}" for name in films}


def test_an_object_is_drawn_in_the_colour_of_its_id(tmp_path):
    with drawn_video(tmp_path / "drawn.mp4", 1) as add_frame:
        for seconds, ids in enumerate([(3, 4), (4, 7)]):
            objects = [SceneObject("cup", 0.9, (x, 20, x + 30, 60), id_) for x, id_ in zip((10, 50), ids, strict=True)]
            add_frame(seconds, Image.new("RGB", (80, 80)), NamedGraph(80, 80, tuple(objects), ()))
    # The left sides of the boxes, at nine times the size.
    colours = [[frame.image.getpixel((x, 400)) for x in (91, 451)] for frame in read_frames(tmp_path / "drawn.mp4", 1)]
    (three, four), (four_again, seven) = np.array(colours)
    assert abs(four - four_again).max() < 20 < min(abs(four - three).max(), abs(four - seven).max())


@pytest.fixture
def clip(tmp_path):
    """Three seconds of a shot, and three of the next."""
    moments = video_events.film(0, ())
    video_events.write_video(tmp_path / "clip.mp4", moments[:30] + moments[-30:])
    return tmp_path / "clip.mp4"


def test_a_killed_command_and_python_give_the_same_ids_and_events(model, clip, tmp_path):
    least = 0.002  # it cuts the saved lists, and the untrained model has nothing likelier
    command = ["predict", "--weights", model, "--input", clip, "--no-pictures", "--min-score", least, "--output"]
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    _, _, touches = signalled([*command, whole], whole)
    savings = [number for number, name in enumerate(touches) if name.endswith(".part")]
    assert signalled([*command, resumed], resumed, signal.SIGKILL, savings[-4])[0] == -signal.SIGKILL
    assert "of which 2 are new" in sgg(*command, resumed)
    for name in ("events.csv", "triplets.csv", "objects.csv", "predictions.json"):
        assert (resumed / name).read_bytes() == (whole / name).read_bytes()

    events = Predictor(model).track(clip, min_score=least).events()
    rows = [{"video": "clip.mp4"} | {key: str(value) for key, value in asdict(event).items()} for event in events]
    assert rows == table(whole / "events.csv") and {event.end for event in events} >= {3.0, 6.0}


def test_a_table_of_the_users_is_in_the_way_only_of_a_video(model, clip, shapes, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/events.csv").write_text("mine")
    command = ["predict", "--weights", model, "--output", tmp_path / "out", "--no-pictures", "--input"]
    sgg(*command, shapes / "shapes/images/val_0000.png")
    assert "events.csv" in refusal(*command, clip)
    assert (tmp_path / "out/events.csv").read_text() == "mine"
