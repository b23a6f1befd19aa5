"""MODEL.HUB_DETECTOR.PRECISION, on tiny random detectors."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import launch, metrics, photos, read, run_sweeps_in_this_process, sgg, words

from maskrcnn_benchmark import Experiment, Predictor
from maskrcnn_benchmark.modeling.perception.per_object import int8
from maskrcnn_benchmark.modeling.perception.per_object.open_trunk import OpenTrunk
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec

pytestmark = pytest.mark.xdist_group("fast_detector")
needs_int8 = pytest.mark.skipif(not int8.is_supported(), reason="needs an x86 processor with AVX2")

DETECTOR, PARTS, PRECISION = (f"MODEL.HUB_DETECTOR.{key}" for key in ("NAME", "TRAIN", "PRECISION"))


@pytest.fixture(scope="module")
def fast(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("fast")
    sgg("train", *photos(shapes, hub, output, PARTS, "top"))
    return output


@pytest.fixture(scope="module")
def photo(shapes):
    return shapes / "shapes/images/val_0000.png"


def precision_of(output):
    return torch.load(output / "model_final.pth", weights_only=True)["config"][PRECISION]


def test_auto_depends_on_what_is_trained_and_then_follows_the_weights(shapes, hub, fast, tmp_path):
    def train(name, *settings):
        sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / name, "SOLVER.MAX_ITER", 0, *settings))
        return precision_of(tmp_path / name)

    assert precision_of(fast) == "fast"
    assert train("none") == train("all", PARTS, "all") == "float32"
    assert train("from_none", PARTS, "top", "MODEL.WEIGHT", tmp_path / "none") == "float32"
    assert train("from_fast", "MODEL.WEIGHT", fast) == "fast"
    assert train("told", PARTS, "top", "MODEL.WEIGHT", fast, PRECISION, "float32") == "float32"


def test_every_command_runs_a_model_as_it_was_trained(shapes, hub, fast, tmp_path):
    run = photos(shapes, hub, tmp_path, "MODEL.WEIGHT", fast)
    sgg("test", *run)
    sgg("curve", "--points", 2, *run)
    for file in ("inference/test/metrics.json", "curves/mixture.json"):
        assert read(tmp_path / file)["record"]["test"]["settings"][PRECISION] == "fast"
    assert metrics(tmp_path) == metrics(fast)

    opened = Experiment(weights=fast)
    assert opened.cfg.MODEL.HUB_DETECTOR.PRECISION == "fast" and opened.evaluate("test") == metrics(fast)
    _, file, *settings = words(*photos(shapes, hub, tmp_path / "lab", PARTS, "top"))
    lab = Experiment(file, dict(zip(settings[::2], settings[1::2], strict=True)))
    lab.train()
    lab.save(tmp_path / "lab.pth")
    saved, trained = (torch.load(path, weights_only=True) for path in (tmp_path / "lab.pth", fast / "model_final.pth"))
    assert saved["config"][PRECISION] == "fast"
    torch.testing.assert_close(saved["model"], trained["model"], rtol=0, atol=0)


def test_a_finished_sweep_stays_up_to_date(shapes, hub, fast, tmp_path, monkeypatch):
    rows = {
        "top": {PARTS: "top"},
        "mixture": {"FROM": "top", "TEST.RELATION.SCORER.NAME": "mixture"},
        "from fast": {"MODEL.WEIGHT": str(fast)},
    }
    _, file, *settings = words(*photos(shapes, hub, tmp_path / "out"))
    shared = dict(zip(settings[::2], settings[1::2], strict=True))
    del shared["OUTPUT_DIR"]
    (tmp_path / "sweep.yaml").write_text(json.dumps({"CONFIG": str(Path(file).resolve()), "SET": shared, "ROWS": rows}))
    launched = run_sweeps_in_this_process(monkeypatch)
    monkeypatch.setattr("maskrcnn_benchmark.report.page.rendering.column_pictures", lambda *_: [])  # they are slow
    sweep = ["sweep", tmp_path / "sweep.yaml", "OUTPUT_DIR", tmp_path / "out"]
    sgg(*sweep)
    assert launched == ["train", "test", "train"]
    assert [precision_of(file.parent) for file in tmp_path.glob("out/**/model_final.pth")] == ["fast", "fast"]
    sgg(*sweep)
    for checkpoint in tmp_path.glob("out/**/*.pth"):
        checkpoint.unlink()
    sgg(*sweep)
    assert len(launched) == 3


@torch.no_grad()
def candidates(folder, is_fast, image_size=0, device="cpu"):
    spec = HubDetectorSpec(str(folder), ("{}",), (), image_size, 0.0, 0.5, 10, True, is_fast=is_fast)
    image = torch.randint(0, 255, (50, 70, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return OpenTrunk(spec, ["disc", "kite"], torch.device(device), None).to(device)([image.to(device)])


def assert_close_but_not_equal(ours, exact):
    for one, other in zip(ours, exact, strict=True):
        assert 0 < (one.float() - other).norm() < 0.03 * other.norm()


@needs_int8
@pytest.mark.parametrize(("family", "image_size"), [("owlvit", 0), ("owlvit", 96), ("owlv2", 0), ("owlv2", 48)])
def test_int8_is_close_to_float32(hub, family, image_size):
    assert_close_but_not_equal(candidates(hub / family, True, image_size), candidates(hub / family, False, image_size))


def test_the_folder_of_prepared_networks_changes_no_result(fast, photo, tmp_path, monkeypatch):
    def predicted(folder):
        """Without its networks in memory, as in a new process."""
        monkeypatch.setenv("SGG_PREPARED", str(folder))
        monkeypatch.setattr("maskrcnn_benchmark.modeling.pretrained._networks", {})
        return Predictor(fast)(photo)

    cold = predicted(tmp_path / "prepared")
    files = {file: file.stat().st_mtime_ns for file in (tmp_path / "prepared").iterdir()}
    assert files and predicted(tmp_path / "prepared") == cold
    assert files == {file: file.stat().st_mtime_ns for file in files}

    for number, file in enumerate(sorted(files, key=lambda file: -file.stat().st_size)):
        content = file.read_bytes()
        middle = len(content) // 2
        file.write_bytes(content[:middle] if number else content[:middle] + bytes(999) + content[middle + 999 :])
    assert predicted(tmp_path / "prepared") == cold
    (tmp_path / "file").touch()
    assert predicted(tmp_path / "file/prepared") == cold  # not even root can write there


# A layer whose products are all as large as they can be, and attention. oneDNN prints each kernel that it runs.
ON_ANOTHER_PROCESSOR = """
import json, torch
from maskrcnn_benchmark.modeling.perception.per_object import int8
error = None
if int8.is_supported():
    layer = int8.Int8Linear(*int8._quantised_layer(torch.ones(768, 768)))
    error = (layer(int8._as_levels(torch.ones(1, 577, 768))) / 768 - 1).abs().max().item()
print(json.dumps([*int8.kernels(), error]))
"""


@needs_int8
@pytest.mark.parametrize(
    ("limits", "in_int8"),
    [
        ({"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}, True),
        ({"ATEN_CPU_CAPABILITY": "default"}, False),
        ({"ONEDNN_MAX_CPU_ISA": "AVX2"}, True),
        ({"ONEDNN_MAX_CPU_ISA": "SSE41"}, True),
    ],
    ids=["avx2", "default", "onednn_avx2", "onednn_sse41"],
)
def test_an_older_processor_gets_no_slow_or_saturating_kernel(limits, in_int8):
    *kernels, last = launch("-c", ON_ANOTHER_PROCESSOR, ONEDNN_VERBOSE="1", **limits).stdout.splitlines()
    is_supported, has_bfloat16, error = json.loads(last)
    assert is_supported == in_int8 and not has_bfloat16
    assert not [line for line in kernels if ",matmul,ref" in line]
    assert not in_int8 or error < 1e-5


def test_without_int8_kernels_fast_is_float32(hub, monkeypatch):
    monkeypatch.setattr(int8, "is_supported", lambda: False)
    torch.testing.assert_close(candidates(hub / "owlvit", True), candidates(hub / "owlvit", False), rtol=0, atol=0)


def test_threads_share_a_predictor(fast, shapes):
    images = sorted((shapes / "shapes/images").glob("test_*.png")) * 3
    with ThreadPoolExecutor(4) as threads:
        graphs = list(threads.map(Predictor(fast), images))
    assert graphs == list(map(Predictor(fast), images))


@needs_int8
def test_bfloat16_leaves_the_int8_detector_as_it_is(shapes, hub, fast, photo, tmp_path):
    graphs = [Predictor(fast, overrides={"DTYPE": dtype})(photo) for dtype in ("float32", "bfloat16")]
    np.testing.assert_allclose(*(sorted(node.box for node in graph.objects) for graph in graphs), atol=1e-3)
    sgg("train", *photos(shapes, hub, tmp_path, PARTS, "top", "DTYPE", "bfloat16"))
    assert precision_of(tmp_path) == "fast" and metrics(tmp_path)


@pytest.mark.cuda
@pytest.mark.parametrize("family", ["owlvit", "owlv2", "detr"])
def test_on_a_gpu_fast_is_half_precision(shapes, hub, family, tmp_path):
    def types_with(precision):
        types = set()

        def note(module, inputs, output):
            if isinstance(module, torch.nn.Conv2d):
                types.add(output.dtype)

        settings = [DETECTOR, hub / family, PARTS, "top", PRECISION, precision, "MODEL.DEVICE", "cuda"]
        with torch.nn.modules.module.register_module_forward_hook(note):
            sgg("train", *photos(shapes, hub, tmp_path / precision, *settings))
        return types

    assert types_with("fast") == {torch.float16} and types_with("float32") == {torch.float32}
