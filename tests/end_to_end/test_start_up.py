"""`sgg predict` starts quickly only as long as it does without the libraries that are slow to import."""

from helpers import launch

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
