"""`sgg train`: any earlier stages, then the final one, then its test."""

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.checkpoint.folder import FINAL
from maskrcnn_benchmark.common.distributed import from_first_process, rank
from maskrcnn_benchmark.engine.earlier_stages import run_earlier_stages
from maskrcnn_benchmark.engine.run import TrainingRun, open_run
from maskrcnn_benchmark.engine.run_setup import StageResults
from maskrcnn_benchmark.engine.runtime import has_share_of_batch, start_runtime
from maskrcnn_benchmark.engine.testing import TestedWeights, test_and_save
from maskrcnn_benchmark.evaluation.evaluator import Result


def run_training(cfg: CfgNode, test: bool = True, resume_anyway: bool = False) -> list[Result]:
    """Train or resume, and return the result on each test set."""
    if not has_share_of_batch(cfg.SOLVER.IMS_PER_BATCH):
        return []
    with start_runtime(cfg) as runtime, open_run(cfg, runtime, test, resume_anyway) as run:
        earlier = StageResults()
        if run.is_new:
            earlier = run_earlier_stages(run.cfg, run.data.training.split, run.data.stats, runtime, resume_anyway)
        state = run.train(earlier)
        if not run.data.tests:
            return []
        weights = _final_weights(run, state.step)
        seen = len(run.data.training.split) if cfg.DATASETS.OVERFIT else 0
        return [
            test_and_save(run.cfg, state.objective.model, weights, evaluation_set, output, runtime, seen)
            for output, evaluation_set in run.data.tests.items()
        ]


def _final_weights(run: TrainingRun, step: int) -> TestedWeights:
    """Only the first process reads the file for its digest, since only that one is sure to see it already."""
    path = run.output / FINAL
    content = from_first_process(records.weights_content(path, FINAL) if rank() == 0 else None)
    assert content is not None
    return TestedWeights(path, step, content, run.record)
