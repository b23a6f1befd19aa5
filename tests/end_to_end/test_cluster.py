"""What a cluster does to a run, short of stopping it: damaged files, float16, disks without locks, and containers."""

import errno
import fcntl
import os
import shutil
import warnings

import pytest
import torch
from helpers import NO_PIXELS, SCR, TASKS, edited, identical, logged, refusal, sgg, tiny, weights
from models import built, check_step

from maskrcnn_benchmark.data import loader
from maskrcnn_benchmark.debias.losses.scr import SkewClassBalanced
from maskrcnn_benchmark.engine import runtime
from maskrcnn_benchmark.modeling.heads import dt2
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage


def with_a_truncated_image(shapes, split, folder):
    """A copy of the split whose last image has a sound header and half its pixels; that file; and the sound one."""
    paths = {}

    def edit(content):
        paths["sound"] = content["images"][-1]["file"]
        paths["damaged"] = content["images"][-1]["file"] = shutil.copy(paths["sound"], str(folder / "image.png"))
        os.truncate(paths["damaged"], os.path.getsize(paths["damaged"]) // 2)

    return edited(shapes / f"shapes/{split}.json", folder / f"{split}.json", edit), paths["damaged"], paths["sound"]


def test_a_truncated_validation_image_loses_no_step(shapes, tmp_path):
    validation, damaged, sound = with_a_truncated_image(shapes, "val", tmp_path)
    settings = ["DATASETS.VAL", validation, "SOLVER.TO_VAL", True, "SOLVER.PRE_VAL", False, "SOLVER.MAX_ITER", 3]
    assert "image.png" in refusal("train", *tiny(shapes, tmp_path / "run", *settings))
    assert (tmp_path / "run/last_checkpoint").read_text() == "model_0000003.pth"
    shutil.copy(sound, damaged)
    assert "validation after step 3" in sgg("train", *tiny(shapes, tmp_path / "run", *settings))
    sgg("train", *tiny(shapes, tmp_path / "whole", *settings))
    identical(tmp_path / "run", tmp_path / "whole")


def test_an_error_within_a_step_saves_the_one_before(shapes, tmp_path, monkeypatch):
    def out_of_memory_at_step_4(self, output, targets):
        loss = forward(self, output, targets)  # the running statistics have moved by now
        if targets.step == 4:
            raise torch.OutOfMemoryError
        return loss

    forward, settings = SkewClassBalanced.forward, [*NO_PIXELS, *SCR, "SOLVER.MAX_ITER", 5]
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(SkewClassBalanced, "forward", out_of_memory_at_step_4)
        sgg("train", *tiny(shapes, tmp_path / "run", *settings))
    assert "at step 3" in sgg("train", *tiny(shapes, tmp_path / "run", *settings))
    sgg("train", *tiny(shapes, tmp_path / "whole", *settings))
    identical(tmp_path / "run", tmp_path / "whole")


@pytest.fixture
def float16_run(shapes, tmp_path, monkeypatch):
    """The arguments of a run whose precision is float16 although it is on a CPU."""
    monkeypatch.setattr(runtime, "runtime_of", lambda *_: runtime.Runtime(torch.device("cpu"), torch.float16))
    return tiny(shapes, tmp_path, *NO_PIXELS, *SCR, "RH.PREDICTOR", "LightPredictor", "SOLVER.LOG_PERIOD", 1)


def overflow_at(steps, monkeypatch):
    """Makes the layout of the boxes infinite, which reaches a batch norm and all that follows it."""
    forward, layout_code = TwoStage.losses, geometry.layout_code

    def patched(self, batch):
        with monkeypatch.context() as patch:
            if batch.step in steps:
                patch.setattr(geometry, "layout_code", lambda *arguments: layout_code(*arguments) + torch.inf)
            return forward(self, batch)

    monkeypatch.setattr(TwoStage, "losses", patched)


def test_float16_skips_a_batch_that_overflows(float16_run, tmp_path, monkeypatch):
    overflow_at({15}, monkeypatch)
    printed = sgg("train", *float16_run, "SOLVER.MAX_ITER", 16, "SOLVER.CHECKPOINT_PERIOD", 1)
    before, after = (torch.load(tmp_path / f"model_00000{step}.pth") for step in (14, 15))
    torch.testing.assert_close(after["model"], before["model"], rtol=0, atol=0)
    for part in ("loss", "scorers"):
        torch.testing.assert_close(after["training"][part], before["training"][part], rtol=0, atol=0)
    assert not torch.equal(weights(tmp_path)["head.mix.weight"], after["model"]["head.mix.weight"])

    skipped, scales = logged(tmp_path, "train/skipped_steps"), logged(tmp_path, "train/loss_scale")
    assert skipped[15] == skipped[14] + 1 and scales[15] == scales[14] and 15 not in logged(tmp_path, "train/loss")
    assert "loss_scale" in printed


def test_float16_stops_if_every_batch_overflows(float16_run, monkeypatch):
    overflow_at(range(100), monkeypatch)
    assert "at step 5 the loss is not finite" in refusal("train", *float16_run, "SOLVER.MAX_ITER", 50)


@pytest.mark.parametrize(("steps", "cause"), [(50, "at step 20 the gradient is not finite"), (3, "all 3 steps")])
def test_float16_stops_if_no_gradient_is_finite(float16_run, tmp_path, monkeypatch, steps, cause):
    monkeypatch.setattr(SkewClassBalanced, "forward", lambda _, output, __: (output.visual * 0).sum().sqrt())
    assert cause in refusal("train", *float16_run, "SOLVER.MAX_ITER", steps)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, 524])
def test_a_file_system_without_locks(shapes, tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / ".lock").touch()  # as a killed run leaves it
    assert "has no locks" in sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS))
    assert (tmp_path / "inference/test/metrics.json").is_file()


def test_a_driver_that_is_too_old_is_refused(shapes, tmp_path, monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old. Please update", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "driver on your system is too old" in refusal("train", *tiny(shapes, tmp_path, "MODEL.DEVICE", "auto"))


def test_workers_do_without_shared_memory_if_there_is_little(shapes, monkeypatch):
    _, expected, _ = built(shapes)
    monkeypatch.setattr(loader._Batches, "build", lambda *_: expected)
    for enough, is_shared in ((0, True), (2**60, False)):
        monkeypatch.setattr(loader, "_ENOUGH_SHARED_MEMORY", enough)
        [batch] = loader._Batches().load(range(1), runtime.Runtime(torch.device("cpu"), workers=1))
        assert torch.equal(batch.samples[0].pixels, expected.samples[0].pixels)
        assert batch.samples[0].pixels.is_shared() == is_shared


def test_dt2_in_chunks_keeps_few_activations_and_has_the_same_gradients(shapes, monkeypatch):
    dt2_options = ["RH.DT2.CROP_SIZE", 64, "RH.DT2.TRAIN_BATCH_NORM", False]  # a batch norm would see the chunks
    model, batch, _ = built(shapes, "RH.PREDICTOR", "DT2Predictor", *TASKS["sgcls"], *dt2_options)
    kept, gradients = [], []
    for size in (1000, 3):
        monkeypatch.setattr(dt2, "_CROPS_AT_A_TIME", size)
        sizes = []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            check_step(model, batch)
        kept.append(sum(sizes))
        gradients.append({name: weight.grad for name, weight in model.trainable_parameters().items()})
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert kept[1] < kept[0] / 3
