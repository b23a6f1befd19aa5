"""TensorBoard. Every run writes these curves, even with another logger, because reports draw them."""

from collections.abc import Mapping

from maskrcnn_benchmark.loggers.base import LOGGERS, LoggedRun, Logger


@LOGGERS.register("tensorboard", title="TensorBoard")
class TensorBoard(Logger):
    """Writes event files into the run's folder."""

    def __init__(self, run: LoggedRun):
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and only training needs it

        super().__init__(run)
        # Purging hides what an interrupted run logged after its last checkpoint.
        self._writer = SummaryWriter(run.folder, purge_step=run.step + 1)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()
