"""`sgg predict` starts quickly only as long as it does without the libraries that are slow to import."""

import pytest
from helpers import launch, photos, read, sgg, words

from maskrcnn_benchmark.modeling.perception.per_object import int8

SLOW = {
    "h5py",
    "huggingface_hub",
    "jinja2",
    "matplotlib",  # only for pictures
    "networkx",
    "scipy",
    "sympy",
    "tensorboard",
    "timm",
    "torch._dynamo",
    "torchvision",
    "transformers",
}


def imported_by(script):
    """The modules that a new process has after running the script."""
    return set(launch("-c", f"{script}\nimport sys; print(*sys.modules)").stdout.split())


def test_predicting_and_the_registries_import_no_slow_library():
    imported = imported_by(
        "import maskrcnn_benchmark.cli.predict, maskrcnn_benchmark.workflows.predict\n"
        "from maskrcnn_benchmark.config import schema\n"
        "schema.declarations()"
    )
    assert "maskrcnn_benchmark.modeling.heads.dt2" in imported  # the registries have found their parts
    assert not imported & SLOW


@pytest.mark.skipif(not int8.is_supported(), reason="needs an x86 processor with AVX2")
def test_a_prepared_fast_detector_predicts_without_them(shapes, hub, tmp_path):
    sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / "run", "MODEL.HUB_DETECTOR.TRAIN", "top"))
    photo = shapes / "shapes/images/val_0000.png"
    predict = words("predict", "--weights", tmp_path / "run", "--input", photo, "--no-pictures", "--output")
    sgg(*predict, tmp_path / "first")
    again = [*predict, str(tmp_path / "again")]
    imported = imported_by(f"from maskrcnn_benchmark.cli.main import main\nassert main({again}) == 0")
    assert not imported & {"transformers", "torchvision", "sympy", "torch._dynamo"}
    assert read(tmp_path / "again/predictions.json") == read(tmp_path / "first/predictions.json")
