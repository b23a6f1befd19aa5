"""`sgg score` on triplets with their own boxes, on language models' answers and on tables. All worked by hand."""

import csv
import json
import multiprocessing
import random

import numpy as np
import pytest
from helpers import NO_PIXELS, REFERENCE, read, refusal, rows, sgg, tiny, write

from maskrcnn_benchmark.evaluation.formats import json_stream
from maskrcnn_benchmark.evaluation.outcomes import Outcomes

MAN, HORSE, HAT = BOXES = [[10, 10, 90, 120], [140, 60, 290, 190], [20, 0, 60, 30]]
ON, NEAR, HAS = 1, 2, 3
IMAGE = {"width": 300, "height": 200, "boxes": BOXES, "labels": [1, 2, 3], "relations": [[0, 1, ON], [0, 2, HAS]]}
NAMES = {"object_classes": ["man", "horse", "top hat"], "predicate_classes": ["on", "near", "has"]}


@pytest.fixture
def command(tmp_path):
    def arguments(predictions, *more, ids="a", task="sgdet", name="predictions.json"):
        """`predictions` is the file's text, or its content as JSON."""
        truth = write(tmp_path / "truth.json", NAMES | {"images": [IMAGE | {"id": image_id} for image_id in ids]})
        text = predictions if isinstance(predictions, str) else json.dumps(predictions)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return ["score", "--ground-truth", truth, "--predictions", tmp_path / name, "--task", task, *more]

    return arguments


@pytest.fixture
def score(command, tmp_path):
    def result(*arguments, **options):
        printed = sgg(*command(*arguments, **options), "--output", tmp_path / "result.json")
        content = read(tmp_path / "result.json")
        return content | content["metrics"] | {"printed": printed}

    return result


def with_own_boxes(triplets, jitter=0):
    """As RelTR's output is laid out. A triplet is the rows of two true boxes, a predicate and its score."""
    ends = [triplet[0] for triplet in triplets] + [triplet[1] for triplet in triplets]
    boxes = np.array(BOXES)[ends] + np.random.default_rng(0).uniform(-jitter, jitter, (len(ends), 4))
    return {
        "bbox": boxes.tolist(),
        "bbox_labels": [end + 1 for end in ends],
        "bbox_scores": [1] * len(ends),
        "rel_pairs": [[row, len(triplets) + row] for row in range(len(triplets))],
        "rel_all_scores": [(score * np.eye(4)[predicate]).tolist() for _, _, predicate, score in triplets],
    }


EVERY_PREDICATE = [(0, 1, NEAR, 0.9), (0, 2, NEAR, 0.8), (0, 1, ON, 0.3), (0, 2, ON, 0.2), (0, 2, HAS, 0.1)]


@pytest.mark.parametrize("jitter", [0, 2])
def test_copies_of_a_box_buy_no_second_guess(score, jitter):
    predictions = {"a": with_own_boxes(EVERY_PREDICATE, jitter)}
    merged, published = score(predictions), score(predictions, "--keep-copies")
    assert (merged["R@20"], merged["ng-R@20"], merged["reading"]) == (0, 1, {"copies": "merged", "boxes_merged": 7})
    assert (published["R@20"], published["copies_kept"], published["reading"]["copies"]) == (1, True, "kept")
    assert "are one object" in merged["printed"] and "no graph constraint" in published["printed"]


@pytest.mark.parametrize("jitter", [0, 2])
def test_copies_of_a_box_do_not_compete_in_one_to_one_matching(score, jitter):
    predictions = {"a": with_own_boxes([(0, 1, ON, 0.9), (0, 2, HAS, 0.8)], jitter)}
    assert score(predictions, "--matching", "one_to_one")["R@20"] == 1
    assert score(predictions, "--matching", "one_to_one", "--keep-copies")["R@20"] == 0.5


def test_the_first_row_of_a_pair_is_its_guess_whatever_the_scores(score):
    graph = with_own_boxes([(0, 1, ON, 0.1), (0, 1, NEAR, 0.9), (0, 2, NEAR, 0.1), (0, 2, HAS, 0.1)])
    graph["bbox_scores"][0] = 0
    assert score({"a": graph})["R@20"] == 0.5


def test_repeats_use_up_no_places_once_merged(score):
    predictions = {"a": with_own_boxes([(0, 1, ON, 0.9)] * 25 + [(0, 2, HAS, 0.5)], jitter=1)}
    assert (score(predictions)["R@20"], score(predictions, "--keep-copies")["R@20"]) == (1, 0.5)


def test_a_pair_of_a_box_with_itself_uses_up_a_place(score):
    result = score({"a": with_own_boxes([(0, 0, ON, 0.9), (0, 1, ON, 0.8), (0, 2, HAS, 0.7)], jitter=1)})
    assert Outcomes.from_text(result["outcomes"]).ranks.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("second_man", "confidence", "more", "recall"),
    [
        (MAN, 0.9, {}, 0.5),  # SGTR's copy
        (MAN, 0.9, {"rel_labels": [NEAR, ON, HAS], "rel_pairs_cut": False}, 1),  # as `sgg predict` writes
        (MAN, 0.8, {}, 1),  # a second detection
        ([11, 10, 90, 120], 0.9, {}, 1),
    ],
)
def test_among_shared_objects_only_a_whole_copy_is_merged(score, second_man, confidence, more, recall):
    graph = {"bbox": [*BOXES, second_man], "bbox_labels": [1, 2, 3, 1], "bbox_scores": [0.9, 0.7, 0.6, confidence]}
    graph |= {"rel_pairs": [[0, 1], [3, 1], [0, 2]], "rel_all_scores": np.eye(4)[[NEAR, ON, HAS]].tolist()}
    assert score({"a": graph | more})["R@20"] == recall


def test_the_published_rule_lets_a_pair_repeat(command, score):
    graph = {"bbox": BOXES, "bbox_labels": [1, 2, 3], "bbox_scores": [1, 1, 1], "rel_pairs": [[0, 1], [0, 1]]}
    predictions = {"a": graph | {"rel_all_scores": np.eye(4)[[NEAR, ON]].tolist()}}
    assert "--keep-copies" in refusal(*command(predictions))
    assert score(predictions, "--keep-copies")["R@20"] == 0.5


def test_giving_each_triplet_its_own_boxes_changes_no_recall(tmp_path):
    """The reference's shared objects, apart from those that are alike, with their pairs spelt out one by one."""
    folder, shared, per_triplet = REFERENCE / "metrics/vg/sgdet", {}, {}
    for key, graph in read(folder / "predictions.json").items():
        labels = graph["bbox_labels"]
        pairs = [row for row, ends in enumerate(graph["rel_pairs"]) if all(labels.index(labels[n]) == n for n in ends)]
        shared[key] = graph | {name: [graph[name][row] for row in pairs] for name in ("rel_pairs", "rel_all_scores")}
        ends = [end for pair in shared[key]["rel_pairs"] * 2 for end in pair]
        per_triplet[key] = {name: [graph[name][end] for end in ends] for name in ("bbox", "bbox_labels", "bbox_scores")}
        per_triplet[key]["rel_pairs"] = np.arange(len(ends)).reshape(-1, 2).tolist()
        per_triplet[key]["rel_all_scores"] = shared[key]["rel_all_scores"] * 2
    found = []
    for name, predictions in (("shared", shared), ("own", per_triplet)):
        files = ["--ground-truth", folder / "ground_truth.json", "--predictions", write(tmp_path / name, predictions)]
        sgg("score", *files, "--task", "sgdet", "--output", tmp_path / "result.json")
        found.append(read(tmp_path / "result.json")["metrics"] | {"mAP@0.5": None})
    assert found[0] == found[1] and found[0]["R@20"] > 0


def answer(
    triplets=(("man.1", "on", "horse.2"), ("man.1", "near", "top hat.3"), ("man.1", "has", "top hat.3")), box=list
):
    """By default, its R@20 is 0.5 and its ng-R@20 is 1."""
    ids = ["man.1", "horse.2", "top hat.3"]
    return {
        "objects": [{"id": name, "bbox": box(corners)} for name, corners in zip(ids, BOXES, strict=True)],
        "relationships": [dict(zip(("subject", "predicate", "object"), each, strict=True)) for each in triplets],
    }


TEXT = json.dumps(answer())
TRIPLETS = [(0, "on", 1), (0, "near", 2), (0, "has", 2)]
LABELS = ["Man", "horse", "top_hat"]
NODES = [{"label": label, "bbox_2d": box} for label, box in zip(LABELS, BOXES, strict=True)]
OWN = [{"subject": NODES[s], "relation": p, "object": NODES[o]} for s, p, o in TRIPLETS]
FLAT = [
    {"subject": LABELS[s], "subject_box": BOXES[s], "predicate": p, "object": LABELS[o], "objectBBox": BOXES[o]}
    for s, p, o in TRIPLETS
]
AS_DATA_SET = {"boxes": BOXES, "labels": LABELS, "relations": [[s, o, p] for s, p, o in TRIPLETS]}
ANSWERS = {
    "plain": answer(),
    "text": TEXT,
    "fenced": f"Boxes are [x1, y1, x2, y2]:\n```json\n{json.dumps(answer(), indent=2)}\n```\nAnything {{else}}?",
    "two fences": "".join(f"```\n{json.dumps({key: value})}\n```\n" for key, value in answer().items()),
    "thoughts": f'<think>Perhaps {{"objects": []}}</think>\n<answer>{TEXT}</answer>',
    "request": {"prompt": "Describe it", "objects": [], "relationships": [], "response": TEXT},
    "batch": {"response": {"body": {"choices": [{"message": {"role": "assistant", "content": TEXT}}]}}},
    "positions": {"nodes": NODES, "edges": [{"source": s, "label": p, "target": o} for s, p, o in TRIPLETS]},
    "ids from 1": {
        "Objects": [node | {"id": row + 1} for row, node in enumerate(NODES)],
        "Relations": [[str(s + 1), o + 1, p] for s, p, o in TRIPLETS],
    },
    "names": {
        "objects": dict(zip(LABELS, BOXES, strict=True)),
        "triplets": [[LABELS[s], p, LABELS[o]] for s, p, o in TRIPLETS],
    },
    "own boxes": OWN,
    "flat": {"triplets": FLAT},
    "scores": [triplet | {"score": 1 - row / 10} for row, triplet in enumerate(FLAT)][::-1],
    "named corners": answer(box=lambda b: {"x": b[0], "y": b[1], "width": b[2] - b[0], "height": b[3] - b[1]}),
    "fractions": answer(box=lambda box: (np.array(box) / [300, 200, 300, 200]).tolist()),
    "data set": AS_DATA_SET,
}


@pytest.mark.parametrize("form", ANSWERS)
@pytest.mark.parametrize("task", ["sgdet", "predcls"])
def test_answers_as_language_models_write_them(score, form, task):
    result = score({"a": ANSWERS[form]}, task=task)
    assert (result["R@20"], result["ng-R@20"], result["mAP@0.5"]) == (0.5, 1, None)
    assert "unmatched" not in result["reading"]


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", [answer() | {"image_id": "b"}, {"id": "a", "output": TEXT}]),
        ("a.json", {"images": [AS_DATA_SET | {"id": image_id} for image_id in "ab"]}),
        ("a.json", NAMES | {"images": [AS_DATA_SET | {"id": image_id, "labels": [1, 2, 3]} for image_id in "ab"]}),
        ("a.json", lines({"image_id": "a", "response": TEXT}, answer() | {"image_id": "b"})),
        ("a.jsonl", lines({"a": TEXT}, {"b": answer()}) + "\n"),
        ("a.jsonl", lines({"image": "photos/a.jpg", "answer": TEXT}, {"image": "photos/b.jpg", "answer": TEXT})),
    ],
)
def test_files_of_answers(score, name, content):
    result = score(content, ids="ab", name=name)
    assert (result["R@20"], result["ng-R@20"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("malformed", "cause"),
    [
        (TEXT[:-30], "cut short"),
        (f"```json\n{TEXT[:-30]}", "cut short"),
        ("I cannot help with that.", "has no JSON"),
        (None, "has no answer"),
        (7, "has no answer"),
        ({"objects": NODES}, "no list of 'relationships'"),
        (answer([("man.1", "on", "dog.9")]), "refers to 'dog.9'"),
        (answer([("man.1", None, "horse.2")]), "lacks its subject, predicate or object"),
        (answer(box=lambda box: box[:3]), "rows of 4 numbers"),
        (answer(box=lambda box: None), "has no box"),
        ({"objects": [NODES[0], NODES[1] | {"label": "man"}], "relations": [["man", "on", "man"]]}, "2 objects"),
        (AS_DATA_SET | {"relations": [[0, 5, "on"]]}, "points to box 5"),
    ],
)
def test_a_malformed_answer_is_named_and_scores_zero(score, malformed, cause):
    result = score({"b": malformed, "a": answer()}, ids="ab")
    assert (result["R@20"], result["images_without_answer"]) == (0.25, 1)
    assert cause in result["reading"]["scored_as_zero"]["b"] and cause in result["printed"]


def test_a_broken_line_and_a_missing_answer_score_zero(score):
    whole = lines({"image_id": "a", "response": TEXT}, {"image_id": "b", "response": TEXT})
    result = score(whole[:-20], ids="abcd", name="answers.jsonl")
    assert result["R@20"] == 0.125 and list(result["reading"]["scored_as_zero"]) == ["b", "c", "d"]


def test_no_value_in_an_answer_ends_the_run(score):
    def mangled(value):
        if rng.random() < 0.06:
            return rng.choice([None, "", " ", "x.1", "\ud83d", -1, 0.5, 1e300, 10**30, True, [], {}, [[]], [None] * 3])
        if isinstance(value, dict):
            return {key: mangled(each) for key, each in value.items() if rng.random() > 0.03}
        return [mangled(each) for each in value] if isinstance(value, list) else value

    rng = random.Random(0)
    answers = {f"{form} {n}": mangled(content) for form, content in ANSWERS.items() for n in range(60)}
    for task in ("sgdet", "sgcls"):
        result = score(answers, "--box-scale", "pixels", ids=answers, task=task)
        assert 0 < result["R@20"] < 0.5 and 0 < result["images_without_answer"] < len(answers)


def test_a_file_without_any_answer_is_refused_with_the_layout(command):
    assert '"relationships": [{"subject"' in refusal(*command({"a": {"things": [], "links": []}}))
    assert "--protocol vg" in refusal(*command({"a": answer()}, "--protocol", "open_images"))
    assert "no confidences" in refusal(*command({"a": answer()}, task="detection"))


def listed(*relationships):
    """Its objects have no ids."""
    objects = [{"name": name, "bbox": box} for name, box in zip(NAMES["object_classes"], BOXES, strict=True)]
    return {"objects": objects, "relationships": list(relationships)}


TRUE_GRAPH, HALF_RIGHT = listed([0, "on", 1], [0, "has", 2]), listed([0, "on", 1])


@pytest.mark.parametrize("key", ["prediction", "output", "text", "pred", "from_my_model"])
def test_the_truth_beside_an_answer_is_never_scored_in_its_place(command, score, key):
    record = {"image_id": "a", "question": f"Like {json.dumps(TRUE_GRAPH)}", key: json.dumps(HALF_RIGHT)}
    assert f"both 'answer' and {key!r}" in refusal(*command([record | {"answer": TRUE_GRAPH}]))
    assert score([record | {"answer": HALF_RIGHT, "ground_truth": TRUE_GRAPH}])["R@20"] == 0.5


def test_a_large_file_gives_the_same_in_a_second_process(command, score, monkeypatch):
    ids = [f"image_{number}" for number in range(150)]
    answers = dict(zip(ids, [TRUE_GRAPH, HALF_RIGHT, "I cannot see it"] * 50, strict=True))
    alone = score(answers, ids=ids)
    monkeypatch.setattr("maskrcnn_benchmark.evaluation.prediction_file._LARGE_BYTES", 0)
    ahead = score(answers, ids=ids)
    assert ahead["R@20"] == 0.5 and (ahead["metrics"], ahead["reading"]) == (alone["metrics"], alone["reading"])
    assert "cut short" in refusal(*command(json.dumps(answers)[:-9], ids=ids))
    assert "is given twice" in refusal(*command([{"image_id": ids[0], "answer": TRUE_GRAPH}] * 150, ids=ids))
    assert not multiprocessing.active_children()


def test_a_thought_is_no_answer(score):
    result = score({"a": f"<think>Perhaps {json.dumps(TRUE_GRAPH)}, but", "b": HALF_RIGHT}, ids="ab")
    assert result["R@20"] == 0.25 and "thoughts" in result["reading"]["scored_as_zero"]["a"]


def test_scores_in_quotes_rank(score):
    guesses = [
        {"subject": 0, "predicate": name, "object": 1, "score": s} for name, s in [("near", "0.2"), ("on", "0.9")]
    ]
    assert score({"a": listed(*guesses)})["R@20"] == 0.5


def test_a_model_that_counts_from_one_is_refused(command):
    answers = dict.fromkeys("abc", listed([1, "has", 3])) | {"d": listed([1, "on", 2])}
    assert "counted from 1" in refusal(*command(answers, ids="abcd"))


def test_a_stated_scale_that_fits_badly_is_questioned(score):
    result = score({"a": TRUE_GRAPH}, "--box-scale", 1000)
    assert result["R@20"] == 0 and "3 lie on a true one with --box-scale pixels" in result["printed"]


def test_the_numbered_objects_of_our_own_table_stay_apart(score):
    """Two men with nearly one box. Only the second is on the horse, as in the predictions.json of the same model."""
    corners = [f"{end}_{corner}" for end in ("subject", "object") for corner in ("x1", "y1", "x2", "y2")]
    header = ["image", "subject", "predicate", "object", *corners, "subject_box", "object_box", "marks"]
    lines = [header, ["a", "man", "near", "horse", *MAN, *HORSE, 0, 1, ""]]
    lines.append(["a", "man", "on", "horse", 11, *MAN[1:], *HORSE, 2, 1, ""])
    for width, recall in [(len(header), 0.5), (len(header) - 3, 0)]:  # another program's has no numbers
        table = "".join(",".join(map(str, line[:width])) + "\n" for line in lines)
        assert score(table, name="triplets.csv")["R@20"] == recall


def test_a_list_guesses_only_what_it_lists(score):
    result = score({"a": answer([("man.1", "near", "horse.2")]), "b": []}, ids="ab")
    assert (result["ng-R@100"], result["pR@20"], "images_without_answer" in result) == (0, 0.25, False)


def test_two_ids_for_one_box_are_one_object(score):
    twice = answer([("man.1", "near", "horse.2"), ("man.4", "on", "horse.2")])
    twice["objects"].append({"id": "man.4", "bbox": [12, 10, 90, 118]})
    assert (score({"a": twice})["R@20"], score({"a": twice}, "--keep-copies")["R@20"]) == (0, 0.5)


@pytest.mark.parametrize(
    ("box", "options"),
    [
        (lambda b: [b[0] / 0.3, b[1] / 0.2, b[2] / 0.3, b[3] / 0.2], "--box-scale 1000 --box-order xyxy"),
        (lambda b: [b[1] / 0.2, b[0] / 0.3, b[3] / 0.2, b[2] / 0.3], "--box-scale 1000 --box-order yxyx"),
        (lambda b: [b[0] / 3, b[1] / 2, b[2] / 3, b[3] / 2], "--box-scale 100 --box-order xyxy"),
        (
            lambda b: [(b[0] + b[2]) / 2, (b[1] + b[3]) / 2, b[2] - b[0], b[3] - b[1]],
            "--box-scale pixels --box-order cxcywh",
        ),
    ],
)
def test_other_box_conventions_are_named_and_never_score_zero(command, score, box, options):
    answers = dict.fromkeys("abcd", answer(box=box))
    assert f"12 lie on a true one with {options}" in refusal(*command(answers, ids="abcd"))
    assert score(answers, *options.split(), ids="abcd")["R@20"] == 0.5


def test_boxes_at_an_unknown_scale_are_refused(command, score):
    answers = dict.fromkeys("ab", answer(box=lambda box: [20 * value for value in box]))
    assert "Give --box-scale" in refusal(*command(answers, ids="ab"))
    assert score(answers, "--box-scale", "pixels", ids="ab")["R@20"] == 0


FREE = json.dumps(answer([("man.1", "Sitting On", "horse.2"), ("man.1", "has", "top hat.3")])).replace("top hat", "cap")


def test_names_that_match_nothing_are_listed(score):
    result = score({"a": FREE})
    assert (result["ng-R@20"], result["pR@20"]) == (0, 0.5)
    assert result["reading"]["unmatched"] == {"objects": {"cap": 1}, "predicates": {"sitting on": 1}}
    assert "sitting on" in result["printed"] and "cap" in result["printed"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("words.json", '{"on": ["sitting on", "near"], "top hat": ["cap"]}'),
        ("words.json", '{"predicates": {"sitting_on": "on"}, "objects": {"Cap": "top hat", "puppy": "dog"}}'),
        ("words.csv", "word;name\nsitting on;on\ncap;top hat\n"),
        ("words.txt", "# mine\non: atop, sitting on\ntop hat,cap\n"),
    ],
)
def test_synonyms(score, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    result = score({"a": FREE, "b": answer([("man.1", "near", "horse.2")])}, "--synonyms", tmp_path / name, ids="ab")
    assert (result["R@20"], result["names_by_synonyms"]) == (0.5, True)  # a true name stands for no other
    assert result["reading"]["matched_by_synonym"] == {
        "objects": {"cap": "top hat"},
        "predicates": {"sitting on": "on"},
    }
    assert name in result["printed"]


def test_synonyms_for_a_table_of_scores(score, tmp_path):
    graph = {"bbox": BOXES, "bbox_labels": [2, 1, 3], "bbox_scores": [1, 1, 1], "rel_pairs": [[0, 1], [0, 2]]}
    graph |= {"rel_all_scores": [[0, 0.1, 0.7, 0.2, 0], [0, 0, 0, 0.6, 0.4]]}
    graph |= {"object_classes": ["horse", "guy", "top hat"], "predicate_classes": ["on", "atop", "eats", "has"]}
    result = score({"a": graph}, "--synonyms", write(tmp_path / "words.json", {"guy": "man", "atop": "on"}))
    assert (result["R@20"], result["ng-R@20"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("synonyms", "cause"),
    [({"on": ["by"], "near": ["by"]}, "both 'on' and 'near'"), ({"dog": ["puppy"]}, "no other word"), ([1], "a list")],
)
def test_bad_synonyms(command, tmp_path, synonyms, cause):
    assert cause in refusal(*command({"a": FREE}, "--synonyms", write(tmp_path / "words.json", synonyms)))


def test_a_text_encoder_takes_the_nearest_name_if_it_is_near_enough(score, hub):
    from maskrcnn_benchmark.modeling.text_vectors import TextEncoder

    vectors = TextEncoder(str(hub / "text"))(["sitting on", *NAMES["predicate_classes"]], 1000)[1:].numpy()
    cosines = vectors[1:] @ vectors[0] / (vectors[0] @ vectors[0])
    options = ["--text-encoder", hub / "text", "--min-similarity"]
    near, far = (score({"a": FREE}, *options, cosines.max() + margin) for margin in (-1e-4, 1e-4))
    nearest = NAMES["predicate_classes"][cosines.argmax()]
    assert near["reading"]["matched_by_encoder"]["predicates"] == {"sitting on": nearest} and near["names_by_encoder"]
    assert far["reading"]["unmatched"]["predicates"] == {"sitting on": 1}


def test_results_join_comparisons_and_reports_with_their_marks(command, tmp_path):
    answers = dict.fromkeys("abcd", with_own_boxes(EVERY_PREDICATE))
    files = [tmp_path / f"results/{name}/metrics.json" for name in ("fair", "published", "talker")]
    sgg(*command(answers, "--output", files[0], ids="abcd"))
    sgg(*command(answers, "--output", files[1], "--keep-copies", ids="abcd"))
    sgg(*command(dict.fromkeys("abc", TEXT), "--output", files[2], ids="abcd"))
    assert rows(*files) == {"fair": (0, 1), "published (copies kept)": (100, 1), "talker (answers missing)": (37.5, 1)}
    report = sgg("report", *files, "--output", tmp_path / "report")
    assert "95%" in report and "are one object" in report
    assert "different rules" in refusal("compare", tmp_path / "results", files[0])

    for side in ([files[2]], [tmp_path / "predictions.json", "--ground-truth", tmp_path / "truth.json"]):
        sgg("compare", files[0], *side, "--output", tmp_path / "gap.json")
        gap = read(tmp_path / "gap.json")["metrics"]["R@20"]
        assert gap["low"] < gap["difference"] == 0.375 < gap["high"]


def test_a_table_of_triplets_in_any_order(score):
    corners = [f"{end} {corner}" for end in ("Subject", "Object") for corner in ("x1", "y1", "x2", "y2")]
    table = [["image_id", "subject", "predicate", "object", "score", *corners]]
    for rank, (s, p, o) in reversed(list(enumerate(TRIPLETS))):
        table += [[image, LABELS[s], p, LABELS[o], f"0,{9 - rank}", *BOXES[s], *BOXES[o]] for image in "ab"]
    result = score("".join(";".join(map(str, row)) + "\n" for row in table), ids="ab", name="table.csv")
    assert (result["R@20"], result["ng-R@20"]) == (0.5, 1)


def test_the_table_of_sgg_predict_scores_as_its_predictions(shapes, tmp_path):
    def scored(folder, name, task="predcls"):
        return ["score", "--ground-truth", truth, "--predictions", tmp_path / folder / name, "--task", task]

    truth = shapes / "shapes/train.json"
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS))
    predict = ["predict", "--weights", tmp_path / "run", "--input", truth, "--no-pictures", "--output"]
    for folder, options in (("all", []), ("few", ["--top-k", 2])):
        sgg(*predict, tmp_path / folder, "--all-triplets", *options)
        for name in ("predictions.json", "triplets.csv"):
            sgg(*scored(folder, name), "--output", tmp_path / f"{name}.result")
        whole, table = (read(tmp_path / f"{name}.result") for name in ("predictions.json", "triplets.csv"))
        lacking = {name: None for name in whole["metrics"] if name.startswith(("ng-", "mAP"))}
        assert table["metrics"] == whole["metrics"] | lacking
        assert table["training_images"] == 24 and (table["metrics"]["R@20"] is None) == (folder == "few")
    assert "holds predcls predictions" in refusal(*scored("all", "triplets.csv", "sgdet"))

    sgg(*predict, tmp_path / "likely", "--min-score", 0)
    sgg(*scored("likely", "triplets.csv"), "--output", tmp_path / "likely.result")
    assert read(tmp_path / "likely.result")["only_likely"] and "only_likely" not in table

    # The output of release 0.5 moves aside whole, even if its command was killed before it wrote the table.
    before = (tmp_path / "all/triplets.csv").read_text(encoding="utf-8-sig")
    assert before.startswith("image,rank,subject,predicate,object,score,subject_box,object_box,picture,")
    store = tmp_path / "all/.sgg-predictions-store"
    for file in store.glob("*.done"):
        head, entry = file.read_text().split("\t")
        file.write_text(json.dumps({key: json.loads(head)[key] for key in ("frame", "size")}) + "\t" + entry)
    index = read(store / "index.json")
    del index["record"]["settings"]["all_triplets"]
    (store / "index.json").write_text(json.dumps(index))
    (store / "unpublished").touch()
    (tmp_path / "all/triplets.csv").unlink()
    sgg(*predict, tmp_path / "all")
    assert (tmp_path / "all/earlier/release=older/triplets.csv").read_text(encoding="utf-8-sig") == before
    with (tmp_path / "all/old.csv").open("w", newline="") as file:
        csv.writer(file).writerows(row[:9] for row in csv.reader(before.splitlines()))
    assert "run that command again" in refusal(*scored("all", "old.csv"))


@pytest.mark.parametrize("seed", range(30))
def test_a_file_is_cut_between_its_images_wherever_a_block_ends(seed, tmp_path, monkeypatch):
    def value(depth):
        kind = rng.randrange(5 if depth else 3)
        if kind < 3:
            return (text(), rng.random(), None)[kind]
        values = [value(depth - 1) for _ in range(rng.randrange(4))]
        return values if kind == 3 else {text(): each for each in values}

    def text():
        return "".join(rng.choices('{}[]",:\\é\n ', k=rng.randrange(6)))

    rng = random.Random(seed)
    content = {f"{number}{text()}": value(3) for number in range(rng.randrange(30))}
    path = tmp_path / "file.json"
    path.write_text(json.dumps(content, indent=rng.choice([None, 1]), ensure_ascii=seed % 2), encoding="utf-8")
    monkeypatch.setattr(json_stream, "_BLOCK", rng.choice([1, 7, 100]))
    assert list(json_stream.images_in(path)) == list(content.items())


@pytest.mark.parametrize("novel", ["ovd", "ovr", "ovdr"])
def test_novel_recalls(novel, tmp_path):
    folder = REFERENCE / "open_vocabulary"
    files = ["--ground-truth", folder / "ground_truth.json", "--predictions", folder / "predictions.json"]
    sgg("score", *files, "--task", "sgdet", "--novel", novel, "--output", tmp_path / "result.json")
    left_out = {"ovd": "novel_relation", "ovr": "novel_object", "ovdr": "none"}[novel]
    expected = {
        name: value for name, value in read(folder / "expected.json")["metrics"].items() if left_out not in name
    }
    measured = read(tmp_path / "result.json")["metrics"]
    assert {name: measured[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert not any(left_out in name for name in measured)

    sides = [tmp_path / "result.json", folder / "predictions.json", "--ground-truth", folder / "ground_truth.json"]
    assert "novel_" in sgg("compare", *sides)
