"""The two programs in examples/: a web endpoint, and a search of an output folder."""

import runpy
import sys

import pytest
from helpers import REPOSITORY, launch, photos, read, sgg

from maskrcnn_benchmark import Predictor

pytestmark = pytest.mark.xdist_group("example_programs")

ENDPOINT = str(REPOSITORY / "examples/web_endpoint.py")


@pytest.fixture(scope="module")
def model(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    sgg("train", "--skip-test", *photos(shapes, hub, output))
    return output


@pytest.fixture(scope="module")
def client(model):
    return runpy.run_path(ENDPOINT)["make_app"](Predictor(model)).test_client()


@pytest.fixture
def photo(shapes):
    return shapes / "shapes/images/val_0000.png"


def test_the_endpoint_gives_the_likely_graph(client, model, photo):
    expected = Predictor(model, classes=["cup", "dining table"], predicates=["on"])(photo).likely()
    url = "/graph?class=cup&class=dining+table&predicate=on"
    # As curl's --data-binary labels it.
    answer = client.post(url, data=photo.read_bytes(), content_type="application/x-www-form-urlencoded")
    assert expected.objects and answer.json == expected.to_dict() | {"sentences": expected.sentences()}


def test_bad_requests_are_answered_with_their_cause(client, photo):
    for query, body, cause in [
        ("", b"", "it is empty"),
        ("", str(photo), "unknown format"),
        ("predicate=not+on", photo.read_bytes(), "negation"),
        ("class=", photo.read_bytes(), "list of names"),
        ("class=a&" * 201, photo.read_bytes(), "200 names"),
    ]:
        answer = client.post(f"/graph?{query}", data=body)
        assert answer.status_code == 400 and cause in answer.json["error"]
    assert client.post("/graph", data=bytes(20_000_001)).status_code == 413


def test_the_endpoint_listens_on_this_machine_only(model, monkeypatch):
    started = []
    monkeypatch.setattr("werkzeug.serving.run_simple", lambda host, port, *_, **__: started.append((host, port)))
    monkeypatch.setattr(sys, "argv", [ENDPOINT, "--weights", str(model)])
    runpy.run_path(ENDPOINT, run_name="__main__")
    assert started == [("127.0.0.1", 8000)]


def test_finding_photographs(model, shapes, tmp_path):
    """Such a model is sure of nothing, so there is no threshold."""
    files = ["--weights", model, "--input", shapes / "shapes/val.json", "--output", tmp_path]
    sgg("predict", *files, "--no-pictures", "--min-score", 0)
    graphs = {each.id: each.graph.likely(0) for each in Predictor(model).stream(shapes / "shapes/val.json")}
    assert graphs.keys() == read(tmp_path / "predictions.json").keys()
    wanted = next(triplet[:3] for graph in graphs.values() for triplet in graph.triplets())
    matches = sorted(
        (-each[3], key) for key, graph in graphs.items() for each in graph.triplets() if each[:3] == wanted
    )
    lines = launch("examples/find_photographs.py", tmp_path, *wanted).stdout.splitlines()
    assert [line.split()[1] for line in lines] == list(dict.fromkeys(key for _, key in matches))
    nothing = launch("examples/find_photographs.py", tmp_path, "person", "riding", "bike")
    assert not nothing.stdout and "classes.json" in nothing.stderr
