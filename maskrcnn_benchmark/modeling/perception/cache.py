"""What frozen networks have computed, kept on disk between epochs and between runs."""

import logging
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.torch_files import read_torch_file

logger = logging.getLogger(__name__)


class FeatureCache:
    """One file of tensors for each network and input, named after digests of the two.

    When full, it drops the files of networks that it has not been asked about, and then stops storing. Epochs sweep
    the whole data set, so replacing this run's own files would gain no hits.
    """

    def __init__(self, folder: Path, limit_bytes: int):
        self.folder = folder
        self.limit_bytes = limit_bytes
        self._networks: set[str] = set()
        self._allowance = 0  # bytes to write before measuring again; other processes write too
        self._is_full = False

    def read(self, network: str, inputs: str, device: torch.device) -> list[Tensor]:
        """The stored tensors, or an empty list."""
        self._networks.add(network)
        try:
            return [tensor.to(device) for tensor in read_torch_file(self._path(network, inputs))]
        except InputError:  # absent or damaged
            return []

    def write(self, network: str, inputs: str, tensors: list[Tensor]) -> None:
        if self._is_full:
            return
        size = sum(tensor.nbytes + 1024 for tensor in tensors) + 2048  # with the file's own overhead
        try:
            if size > self._allowance:
                wanted = max(size, self.limit_bytes // 50)
                self._allowance = min(self._make_room(wanted), wanted)
            if size > self._allowance:
                raise OSError("it has reached MODEL.FEATURE_CACHE.LIMIT_GB")
            with atomic_path(self._path(network, inputs), durable=False) as partial:
                torch.save([tensor.to("cpu", copy=True) for tensor in tensors], partial)
            self._allowance -= size
        except (OSError, RuntimeError) as error:
            logger.info(f"The feature cache in {self.folder} takes no more images: {error}")
            self._is_full = True

    def _path(self, network: str, inputs: str) -> Path:
        return self.folder / f"{network}-{inputs}.features"

    def _make_room(self, wanted: int) -> int:
        """Delete other networks' oldest files until `wanted` bytes are free, and return the free bytes."""
        files = []
        for path in self.folder.glob("*.features"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
        free = self.limit_bytes - sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if free < wanted and not path.name.startswith(tuple(self._networks)):
                path.unlink(missing_ok=True)
                free += size
        return free
