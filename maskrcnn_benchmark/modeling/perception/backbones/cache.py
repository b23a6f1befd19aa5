"""The frozen backbone's output, kept on disk between epochs and between runs."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.torch_files import read_torch_file

logger = logging.getLogger(__name__)

Levels = list[Tensor]  # one image's maps


def backbone_digest(backbone: nn.Module, settings: object) -> str:
    """A digest of all that decides a backbone's output for given pixels."""
    device = next(backbone.parameters()).device
    digest = hashlib.sha256(repr((backbone, settings, device.type)).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]


class FeatureCache:
    """One file for each image, named after the backbone and the pixels as they are after every transform.

    When full, it drops other backbones' files and then stops storing. Epochs sweep the whole data set, so replacing
    this backbone's own files would gain no hits.
    """

    def __init__(self, folder: Path, limit_bytes: int, backbone: str):
        self.folder = folder
        self.limit_bytes = limit_bytes
        self.backbone = backbone
        self._allowance = 0  # bytes to write before measuring again; other processes write too
        self._is_full = False

    def maps_of(
        self,
        images: Sequence[Tensor],
        device: torch.device,
        compute: Callable[[Sequence[Tensor], torch.device], list[Levels]],
    ) -> list[Levels]:
        """Each image's stored maps. Those that are missing are computed and stored."""
        paths = [self._path(image) for image in images]
        maps = [self._read(path, device) for path in paths]
        missing = [number for number, levels in enumerate(maps) if not levels]
        computed = compute([images[number] for number in missing], device)
        for number, levels in zip(missing, computed, strict=True):
            maps[number] = levels
            self._write(paths[number], levels)
        return maps

    def _path(self, image: Tensor) -> Path:
        pixels = hashlib.sha256(repr(image.shape).encode())
        pixels.update(image.contiguous().numpy().data)
        return self.folder / f"{self.backbone}-{pixels.hexdigest()[:32]}.features"

    def _read(self, path: Path, device: torch.device) -> Levels:
        try:
            return [level.to(device) for level in read_torch_file(path)]
        except InputError:  # absent or damaged
            return []

    def _write(self, path: Path, levels: Levels) -> None:
        if self._is_full:
            return
        size = sum(level.nbytes + 1024 for level in levels) + 2048  # with the file's own overhead
        try:
            if size > self._allowance:
                wanted = max(size, self.limit_bytes // 50)
                self._allowance = min(self._make_room(wanted), wanted)
            if size > self._allowance:
                raise OSError("it has reached MODEL.FEATURE_CACHE.LIMIT_GB")
            with atomic_path(path, durable=False) as partial:
                torch.save([level.to("cpu", copy=True) for level in levels], partial)
            self._allowance -= size
        except (OSError, RuntimeError) as error:
            logger.info(f"The feature cache in {self.folder} takes no more images: {error}")
            self._is_full = True

    def _make_room(self, wanted: int) -> int:
        """Delete other backbones' oldest files until `wanted` bytes are free, and return the free bytes."""
        files = []
        for path in self.folder.glob("*.features"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
        free = self.limit_bytes - sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if free < wanted and not path.name.startswith(self.backbone):
                path.unlink(missing_ok=True)
                free += size
        return free
