import gc
import json
import os
from pathlib import Path

import pytest
import torch

from maskrcnn_benchmark.data.shapes import draw_shapes

pytest.register_assert_rewrite("helpers", "onnx_runs")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before a test imports ONNX Runtime, which reports its use
gc.set_threshold(20_000)  # at Python's 700, collections slow down imports and ONNX exports
os.fsync = lambda descriptor: None  # it guards against a power cut, which no test can see, and it waits for the disk

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that the tests start


def pytest_collection_finish():
    """Each full garbage collection would search all the libraries and tests that are loaded by now."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_digest_cache(tmp_path_factory):
    """The digests of the tests' images stay out of the user's cache."""
    os.environ["SGG_DIGESTS"] = str(tmp_path_factory.mktemp("digests"))
    os.environ["SGG_PREPARED"] = str(tmp_path_factory.mktemp("prepared"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A DATASETS.ROOT with a few of the demo's images, and the true boxes, shifted a little, as detections."""
    root = tmp_path_factory.mktemp("data")
    draw_shapes(root / "shapes", {"train": 24, "val": 5, "test": 7})
    detections = [
        {
            "image_id": image["id"],
            "category_id": label,
            "score": 0.9 - n / 50,
            "bbox": [x1 + 1, y1, x2 - x1 - 1, y2 - y1],
        }
        for split in ("train", "val", "test")
        for image in json.loads((root / f"shapes/{split}.json").read_text())["images"]
        for n, ((x1, y1, x2, y2), label) in enumerate(zip(image["boxes"], image["labels"], strict=True))
    ]
    (root / "shapes/detections.json").write_text(json.dumps(detections))
    return root


@pytest.fixture(scope="session")
def real_data():
    """Public data sets that are not in the repository."""
    if not os.environ.get("SGG_TEST_DATA"):
        pytest.skip("SGG_TEST_DATA is not set")
    return Path(os.environ["SGG_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """A folder of tiny random detectors and encoders."""
    from tiny_hub import save_tiny_models  # transformers takes seconds to import

    return save_tiny_models(tmp_path_factory.mktemp("hub"))
