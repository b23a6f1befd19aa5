"""Loading frozen networks through transformers. Their weights stay out of checkpoints."""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import nn

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.torch_files import read_torch_file

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Loading changes global state of the libraries, so one thread loads at a time.
LOADING = threading.RLock()
_networks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()  # and their tokenizers
_keeper: ContextVar[dict[Hashable, Any] | None] = ContextVar("keeper", default=None)
_MOST_FILES_OF_NAMES = 100


def shared_network(key: Hashable, device: torch.device, load: Callable[[], nn.Module]) -> Any:
    """The frozen network of `key`. Models that are alive at the same time share one copy."""
    return _shared((key, device), lambda: load().requires_grad_(False).eval().to(device))


def shared_tokenizer(name: str, kind: str) -> Any:
    """A call changes its settings, so threads take turns at it, under LOADING."""
    return _shared((hub.pinned(name), "tokenizer"), lambda: from_pretrained("AutoTokenizer", name, kind))


@contextmanager
def kept_loaded(keeper: dict[Hashable, Any] | None) -> Iterator[None]:
    """The networks and tokenizers that this thread asks for meanwhile stay in memory for as long as `keeper` does."""
    token = _keeper.set(keeper)
    try:
        yield
    finally:
        _keeper.reset(token)


def _shared(key: Hashable, load: Callable[[], Any]) -> Any:
    with LOADING:
        loaded = _networks.get(key)
        if loaded is None:
            with torch.random.fork_rng(devices=[]):  # or a run's draws would depend on when it is first needed
                loaded = _networks[key] = load()
        if (keeper := _keeper.get()) is not None:
            keeper[key] = loaded
        return loaded


def prepared(name: str, purpose: list[Any], make: Callable[[], T], message: str = "") -> T:
    """What `make` derives from a pretrained model: plain data and tensors, which are kept on disk.

    A later command then does without transformers. `purpose` has all else that decides them, and `message` is logged
    if they have to be made, with the model's name for its {}.
    """
    model, _ = hub.split_revision(name)
    return _read_or_made(_prepared_file(name, purpose), make, message.format(model))


def prepared_for_names(name: str, purpose: list[Any], make: Callable[[], T]) -> T:
    """As `prepared`, for a list of names. A program may ask for any number of those, so only the last are kept."""
    path = _prepared_file(name, purpose).with_suffix(".names")
    if not os.path.exists(path):
        with suppress(OSError):  # another process may be deleting them too
            newest_first = sorted(path.parent.glob("*.names"), key=os.path.getmtime, reverse=True)
            for old in newest_first[_MOST_FILES_OF_NAMES - 1 :]:
                old.unlink()
    return _read_or_made(path, make, "")


def _prepared_file(name: str, purpose: list[Any]) -> Path:
    _, revision = hub.split_revision(hub.pinned(name))
    folder = Path(os.environ.get("SGG_PREPARED") or "~/.cache/sgg/prepared").expanduser()
    return folder / f"{data_digest([__version__, torch.__version__, revision, purpose])}.pt"


def _read_or_made(path: Path, make: Callable[[], T], message: str) -> T:
    with suppress(InputError):  # absent or damaged
        return read_torch_file(path)
    if message:
        logger.info(f"{message}. This is needed only once")
    with LOADING, torch.no_grad(), torch.autocast("cpu", enabled=False), torch.random.fork_rng(devices=[]):
        content = make()
    with suppress(OSError, RuntimeError), atomic_path(path, durable=False) as partial:  # the disk may be full
        torch.save(content, partial)
    return content


def from_pretrained(auto_class: str, name: str, kind: str, **options: Any) -> Any:
    """`from_pretrained` of one of transformers' Auto classes, on the model's files and without any code of its own."""
    folder = hub.model_folder(name)
    with LOADING, hub.loading(name, kind), _quiet_transformers() as transformers:
        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)


def pretrained_network(auto_class: str, name: str, kind: str, may_lack: tuple[str, ...] = ()) -> Any:
    """A network in float32. transformers would leave the tensors that the file lacks at random, so that is refused."""
    # With `use_kernels`, its default, a network that is trained on a GPU would download code from the Hub and run it.
    network, report = from_pretrained(
        auto_class, name, kind, dtype=torch.float32, use_kernels=False, output_loading_info=True
    )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(may_lack))
    if missing:
        model, _ = hub.split_revision(name)
        raise InputError(f"{model}: is not {kind}: its weights lack {first_few(missing, 2)}")
    return network


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    import transformers  # takes seconds, and most runs do without it

    log = transformers.utils.logging
    verbosity, has_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(verbosity)
        if has_bars:
            log.enable_progress_bar()
