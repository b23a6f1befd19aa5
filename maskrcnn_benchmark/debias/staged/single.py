"""One stage, on the annotations as they are."""

from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, StagedMethod


@STAGED_METHODS.register("single")
class Single(StagedMethod):
    """Trains one model, with no stage before it.

    CogTree's loss with `TREE induced` still trains a first model of its own.
    """

    needs_first_model = False
