"""Running the real commands, in this process or under a launcher."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import torch
from forks import run_forked
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from maskrcnn_benchmark.cli.main import main

REPOSITORY = Path(__file__).parents[2]
REFERENCE = REPOSITORY / "tests/reference"
TINY = Path(__file__).parent / "tiny.yaml"
TASKS = {
    "predcls": [],
    "sgcls": ["RH.USE_GT_OBJECT_LABEL", False],
    "sgdet": ["RH.USE_GT_OBJECT_LABEL", False, "RH.USE_GT_BOX", False],
}
NO_PIXELS = ["MODEL.BACKBONE.CONV_BODY", "none"]
DETECTIONS = ["DATASETS.DETECTIONS", "shapes/detections.json"]
SCR = ["RH.LOSS.NAME", "scr"]
PLATEAU = [
    *("SOLVER.SCHEDULE.TYPE", "WarmupReduceLROnPlateau", "SOLVER.SCHEDULE.THRESHOLD", 1, "SOLVER.SCHEDULE.COOLDOWN", 0),
    *("SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 2),
]
TRAIN, TEST = "tools/relation_train_net.py", "tools/relation_test_net.py"
REAL_TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
ODD_NAMES = ["<b>", "50%_a&b", "=1+1", "$\\x$", "café"]
_FORKED = ("maskrcnn_benchmark", "torch.distributed.run", "torch.distributed.launch")


def words(*arguments):
    """`RH.` stands for the relation head's section."""
    return ["MODEL.ROI_RELATION_HEAD." + w[3:] if w.startswith("RH.") else w for w in map(str, arguments)]


def outcome(arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main(words(*arguments))
    return code, out.getvalue(), err.getvalue()


def sgg(*arguments):
    code, out, err = outcome(arguments)
    assert code == 0, err
    return out


def refusal(*arguments):
    """The message of a command that must fail, in at most two lines."""
    code, _, err = outcome(arguments)
    assert code == 1
    message = err[err.rindex("sgg: error: ") :]  # a sweep's runs print theirs before it
    assert len(message.strip().splitlines()) <= 2
    return message


def tiny(root, output, *overrides):
    """The arguments of a run of a few steps on the `shapes` fixture."""
    return ["--config-file", TINY, "DATASETS.ROOT", root, "OUTPUT_DIR", output, *overrides]


def photos(root, hub, output, *overrides):
    """Arguments for a few steps of photos.yaml on the `shapes` fixture, with the `hub` fixture's frozen networks."""
    return [
        *("--config-file", "configs/photos.yaml", "DATASETS.ROOT", root, "OUTPUT_DIR", output, "MODEL.DEVICE", "cpu"),
        *(
            "DATASETS.TRAIN",
            "shapes/train.json",
            "DATASETS.VAL",
            "shapes/val.json",
            "DATASETS.TEST",
            "shapes/test.json",
        ),
        *("MODEL.HUB_DETECTOR.NAME", hub / "owlvit", "TEXT_ENCODER", hub / "text", "MODEL.FEATURE_CACHE.LIMIT_GB", 0),
        *("MODEL.ROI_HEADS.DETECTIONS_PER_IMG", 8, "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM", 16, "RH.EMBED_DIM", 16),
        *("SOLVER.MAX_ITER", 3, "SOLVER.IMS_PER_BATCH", 4, "SOLVER.WARMUP_ITERS", 1, "SOLVER.TO_VAL", False),
        *("MODEL.HUB_DETECTOR.TRAIN", "none", "MODEL.ROI_HEADS.SCORE_THRESH", 0.01, "MODEL.ROI_HEADS.NMS", 0.4),
        *overrides,
    ]


def launch(*arguments, check=True, cwd=REPOSITORY, **environment):
    """Runs `python ARGUMENTS`. For speed, the _FORKED modules run in a fork, unless they need another environment."""
    arguments = words(*arguments)
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    if arguments[0] == "-m" and arguments[1] in _FORKED and not environment:
        result = run_forked(arguments, cwd, [variables])
    else:
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=900)
    return _succeeded(result) if check else result


def _succeeded(result):
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-6000:]
    return result


def run_sweeps_in_this_process(monkeypatch):
    """For speed. Returns a list that gains the name of each command that a sweep starts."""
    commands = []

    def finished_process(arguments, slot):
        commands.append(arguments[0])
        error = "its error is printed above" if main(arguments) else ""
        return SimpleNamespace(has_ended=lambda: True, error=lambda: error)

    monkeypatch.setattr("maskrcnn_benchmark.workflows.sweep.launch.Process", finished_process)
    return commands


def torchrun(processes, *arguments):
    """Starts forks as `torchrun --standalone` starts its processes. For the launcher itself, `launch` REAL_TORCHRUN."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = os.environ | {
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": store.host,
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(processes),
        "LOCAL_WORLD_SIZE": str(processes),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
    }
    environments = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
    return _succeeded(run_forked(words(*arguments), REPOSITORY, environments))


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), encoding="utf-8")
    return path


def edited(source, target, edit):
    """A copy of a data set, changed by `edit`, that still finds its images."""
    content = read(source)
    for image in content["images"]:
        image["file"] = str(source.parent / image["file"])
    edit(content)
    return write(target, content)


def give_odd_names(content):
    """An edit of a data set."""
    content["object_classes"][:5] = content["predicate_classes"][:5] = ODD_NAMES
    for image in content["images"]:
        image["id"] = f"<b>{image['id']}"


def metrics(output, split="test"):
    return read(output / "inference" / split / "metrics.json")["metrics"]


def logged(output, name):
    return {event.step: event.value for event in EventAccumulator(str(output)).Reload().Scalars(name)}


def weights(output, name="model_final.pth"):
    return torch.load(output / name, weights_only=False)["model"]  # the safe reader is several times slower


def identical(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def rows(*paths, metric="R@100"):
    table = csv.DictReader(io.StringIO(sgg("report", *paths, "--format", "csv", "--no-page")))
    return {row["model"]: (float(row["mean"]), int(row["seeds"])) for row in table if row["metric"] == metric}
