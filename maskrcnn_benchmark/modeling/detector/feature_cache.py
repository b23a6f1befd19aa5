"""The frozen backbone's output, kept on disk between epochs and between runs."""

import logging
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import atomic_path
from maskrcnn_benchmark.structures.torch_files import read_torch_file

logger = logging.getLogger(__name__)

Key = tuple[str, str]  # digests of the backbone and of the image


class FeatureCache:
    """When full, it drops other backbones' entries and then stops storing.

    Epochs sweep the whole data set, so replacing this backbone's own entries would gain no hits.
    """

    def __init__(self, folder: Path, limit_bytes: int):
        self.folder, self.limit_bytes = folder, limit_bytes
        self._allowance = 0  # bytes to write before measuring again; other processes write too
        self._full = False

    def get(self, key: Key, device: torch.device) -> list[Tensor] | None:
        try:
            return [level.to(device) for level in read_torch_file(self._path(key))]
        except InputError:
            return None

    def put(self, key: Key, levels: list[Tensor]) -> None:
        size = sum(level.nbytes + 1024 for level in levels) + 2048
        if self._full:
            return
        try:
            if size > self._allowance:
                self._allowance = min(self._make_room(key[0], size), max(size, self.limit_bytes // 50))
            if size > self._allowance:
                raise OSError("it has reached MODEL.FEATURE_CACHE.LIMIT_GB")
            with atomic_path(self._path(key), durable=False) as partial:
                torch.save([level.to("cpu", copy=True) for level in levels], partial)
            self._allowance -= size
        except (OSError, RuntimeError) as error:
            logger.info(f"The feature cache in {self.folder} takes no more images: {error}")
            self._full = True

    def _path(self, key: Key) -> Path:
        return self.folder / f"{key[0]}-{key[1]}.features"

    def _make_room(self, backbone: str, size: int) -> int:
        """Return the free bytes."""
        entries = []
        for path in self.folder.glob("*.features"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        free = self.limit_bytes - sum(status.st_size for status, _ in entries)
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            if free < max(size, self.limit_bytes // 50) and not path.name.startswith(backbone):
                path.unlink(missing_ok=True)
                free += status.st_size
        return free
