"""The process: its device, its precision, its place among the others, and its log."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from yacs.config import CfgNode

from maskrcnn_benchmark.structures.distributed import rank, world_size
from maskrcnn_benchmark.structures.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = timedelta(hours=1)  # the others wait while the first process scores a split or writes a checkpoint


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, cfg: CfgNode, distributed: bool = False) -> "Runtime":
        device, dtype = _device(cfg.MODEL.DEVICE, distributed), getattr(torch, cfg.DTYPE)
        if device.type == "cpu" and dtype == torch.float16:
            logger.info("DTYPE float16 is for GPUs; this CPU run uses float32")
            dtype = torch.float32
        return cls(device, dtype)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def seed(self, *numbers: int) -> None:
        seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


@contextmanager
def start_runtime(cfg: CfgNode) -> Iterator[Runtime]:
    """Under torchrun, this joins the other processes: through NCCL on GPUs, through gloo on CPUs."""
    distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
    runtime = Runtime.of(cfg, distributed)
    device = runtime.device
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = runtime.dtype != torch.float32  # float32 means float32
    else:
        # Otherwise the gradient of indexing is summed in whatever order the threads arrive.
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if distributed:
        _join_processes("nccl" if device.type == "cuda" else "gloo")
    yield runtime
    if distributed:
        dist.barrier()
        dist.destroy_process_group()


def _join_processes(backend: str) -> None:
    """After a restart, torchrun's store still holds the dead processes' addresses, so each start takes a new prefix.

    The first process hands it out. The count of restarts would not do, since it differs between nodes.
    """
    store, own_rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
    prefix = greeting = uuid.uuid4().hex
    if own_rank > 0:
        store.set(f"greeting/{own_rank}", greeting)
        prefix = store.get(f"answer/{greeting}").decode()
        store.set(f"{prefix}/joined/{own_rank}", "yes")
    for other in range(1, size) if own_rank == 0 else ():
        while not store.check([f"{prefix}/joined/{other}"]):  # its first greeting may be a dead process's
            store.set(f"answer/{store.get(f'greeting/{other}').decode()}", prefix)
            time.sleep(0.02)
    dist.init_process_group(
        backend, timeout=_PATIENCE, world_size=size, rank=own_rank, store=dist.PrefixStore(prefix, store)
    )


def _device(name: str, distributed: bool) -> torch.device:
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", "0")) if distributed else int(name.partition(":")[2] or 0)
    if index >= gpus:
        raise InputError(
            f"MODEL.DEVICE {name} needs GPU {index}, but {gpus} GPUs are visible; MODEL.DEVICE cpu needs none"
        )
    return torch.device("cuda", index)


def gather(value: Any) -> list[Any]:
    """Every process's value, in the order of their ranks."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first_process(value: T) -> T:
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values, 0)
    return values[0]


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """The first process also writes its log, details included, to the folder's log.txt."""
    if rank() > 0:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(folder / "log.txt", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    package = logging.getLogger("maskrcnn_benchmark")
    package.addHandler(handler)
    try:
        logger.debug(" ".join(sys.argv))
        yield
    finally:
        package.removeHandler(handler)
        handler.close()


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, however it dies."""
    lock = FileLock(folder / ".lock")
    if rank() == 0:
        try:
            lock.acquire(timeout=6)  # a killed run's loader workers hold it for up to 5 s more
        except Timeout:
            raise InputError(f"{folder}: another run is training in this folder; give a new OUTPUT_DIR") from None
    try:
        gather(None)  # no process reads the folder before the first holds it
        yield
    finally:
        lock.release()
