"""The process: its device, its precision, its place among the others, and its log."""

import gc
import importlib
import logging
import os
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from filelock import Timeout

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import gather, rank
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.locks import locked
from maskrcnn_benchmark.config.settings import MachineSettings

logger = logging.getLogger(__name__)

_PATIENCE = timedelta(hours=1)  # the others wait while the first process scores a split or writes a checkpoint


def runtime_of(machine: MachineSettings, distributed: bool = False) -> Runtime:
    device = _device(machine.device, distributed)
    dtype = getattr(torch, machine.dtype)
    if device.type == "cpu" and dtype == torch.float16:
        logger.info("DTYPE float16 is for GPUs; this CPU run uses float32")
        dtype = torch.float32
    return Runtime(device, dtype, machine.workers, machine.test_batch_size)


def has_share_of_batch(batch_size: int) -> bool:
    """Whether this process is to train. One machine with more processes than the batch has images uses only so many.

    Call it before `start_runtime`, which then waits only for those.
    """
    launched = int(os.environ.get("WORLD_SIZE", "1"))
    is_one_machine = os.environ.get("LOCAL_WORLD_SIZE") == str(launched)
    if launched <= batch_size or not is_one_machine:
        return True
    logger.info(f"SOLVER.IMS_PER_BATCH is {batch_size}, so only {batch_size} of the {launched} processes train")
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(batch_size)
    return int(os.environ["RANK"]) < batch_size


@contextmanager
def start_runtime(machine: MachineSettings) -> Iterator[Runtime]:
    """Set up this process's device. Under torchrun, also join the others: by NCCL on GPUs, by gloo on CPUs."""
    distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
    runtime = runtime_of(machine, distributed)
    device = runtime.device
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = runtime.dtype != torch.float32  # float32 means float32
    else:
        # Otherwise the gradient of indexing is summed in whatever order the threads arrive.
        # `use_deterministic_algorithms` sets the same flag, but takes a second to import the compiler.
        torch.set_deterministic_debug_mode("warn")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if distributed:
        _join_processes("nccl" if device.type == "cuda" else "gloo")
    yield runtime
    if distributed:
        _leave_processes()


def _leave_processes() -> None:
    """Free the group, which ends its threads. One that still frees a tensor while Python exits aborts the process."""
    gc.collect()  # DistributedDataParallel holds the group, in a cycle
    # The handle outlives the group. Otherwise gloo's thread may free it, and in torch 2.6 wait for the GIL forever.
    barrier = dist.barrier(async_op=True)
    barrier.wait()
    dist.destroy_process_group()


def _join_processes(backend: str) -> None:
    # Imported later, as it is by any optimiser, it would keep the group for ever as its functions' default argument.
    importlib.import_module("torch.distributed.nn.functional")
    if int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0")) == 0:
        dist.init_process_group(backend, timeout=_PATIENCE)
        return
    # After a restart, torchrun's store still holds the dead processes' addresses, so each start takes a new prefix.
    store, this_rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
    prefix = _hand_out_prefix(store, size) if this_rank == 0 else _ask_for_prefix(store, this_rank)
    store = dist.PrefixStore(prefix, store)
    dist.init_process_group(backend, timeout=_PATIENCE, world_size=size, rank=this_rank, store=store)


def _hand_out_prefix(store: dist.Store, size: int) -> str:
    """Make up a prefix, and give it to every other process.

    The count of restarts would not do, since it differs between nodes.
    """
    prefix = uuid.uuid4().hex
    for other in range(1, size):
        while not store.check([f"{prefix}/joined/{other}"]):  # the first greeting may be a dead process's
            greeting = store.get(f"greeting/{other}").decode()
            store.set(f"answer/{greeting}", prefix)
            time.sleep(0.02)
    return prefix


def _ask_for_prefix(store: dist.Store, this_rank: int) -> str:
    greeting = uuid.uuid4().hex
    store.set(f"greeting/{this_rank}", greeting)
    prefix = store.get(f"answer/{greeting}").decode()
    store.set(f"{prefix}/joined/{this_rank}", "yes")
    return prefix


def _device(name: str, distributed: bool) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = _count_gpus()
    if name == "auto" and not gpus:
        return torch.device("cpu")
    if distributed:
        index = int(os.environ.get("LOCAL_RANK", "0"))
    elif name.startswith("cuda:"):
        index = int(name.removeprefix("cuda:"))
    else:
        index = 0
    if index >= gpus:
        raise InputError(
            f"MODEL.DEVICE {name} needs GPU {index}, but {gpus} GPUs are visible; MODEL.DEVICE cpu needs none"
        )
    return torch.device("cuda", index)


def _count_gpus() -> int:
    """GPUs that torch sees and cannot use are refused: on the CPU instead, a job would waste its whole allocation."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_usable = torch.cuda.is_available()
        count = torch.cuda.device_count()  # it asks the driver without starting CUDA
    if count and not is_usable:
        cause = str(caught[0].message).split(". ")[0] if caught else "the NVIDIA driver may be too old for it"
        raise InputError(
            f"torch {torch.__version__} cannot use this machine's GPUs: {cause}. "
            "Install a build of torch for an older CUDA, or set MODEL.DEVICE cpu"
        )
    return count


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Also write the first process's log, details included, to the folder's log.txt."""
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
        logger.debug(f"OUTPUT_DIR {folder}")  # by which a moved run is told from an edited copy of its config
        yield
    finally:
        package.removeHandler(handler)
        handler.close()


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Lock a run's folder against other runs. The system frees the lock however its process dies."""
    with ExitStack() as held:
        if rank() == 0:
            try:
                held.enter_context(locked(folder / ".lock", timeout=6))  # a killed run's workers hold it for up to 5 s
            except Timeout:
                raise InputError(
                    f"{folder}: another run is training in this folder; wait for it to end, or give a new OUTPUT_DIR"
                ) from None
        gather(None)  # no process reads the folder before the first holds it
        yield
