"""Models that are named and not copied: those of the Hugging Face Hub, and folders in its layout.

A name is `owner/model` or a folder. It is *pinned* if it ends in `@revision`: a commit of the Hub, or the digest of the
folder's files. A run pins its names when it starts, so it means the same models ever after.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maskrcnn_benchmark.common.digests import data_digest, file_digest, mark_of
from maskrcnn_benchmark.common.errors import InputError

logger = logging.getLogger(__name__)

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_FOLDER_DIGEST = re.compile(r"[0-9a-f]{32}")
# Settings and vocabularies. No code is fetched, so none can be run.
_SMALL_FILES = ("*.json", "*.txt", "*.model")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # the first kind that a model has is used


def split_revision(name: str) -> tuple[str, str]:
    """The model's name, and the revision after its @, if any."""
    if "@" not in name or Path(name).expanduser().is_dir():
        return name, ""
    model, _, revision = name.rpartition("@")
    return model, revision


def is_folder(name: str) -> bool:
    model, revision = split_revision(name)
    return Path(model).expanduser().is_dir() and not _COMMIT.fullmatch(revision)


def pinned(name: str) -> str:
    """The name with its present revision. Unless it is pinned already, the model is downloaded for that."""
    model, revision = split_revision(name)
    if _COMMIT.fullmatch(revision) or _FOLDER_DIGEST.fullmatch(revision):
        return name
    folder = model_folder(name)
    if is_folder(name):
        return f"{folder.absolute()}@{_folder_digest(folder)}"
    return f"{model}@{folder.name}"


def model_folder(name: str) -> Path:
    """The folder with the model's files. The network is used only if they are not on this machine yet."""
    model, revision = split_revision(name)
    if is_folder(name):
        folder = Path(model).expanduser()
        if not _holds_model(folder):
            raise InputError(f"{model}: holds no model; it needs config.json and model.safetensors")
        if revision and revision != _folder_digest(folder):
            raise InputError(f"{model}: its files are not those of revision {revision}, with which the run began")
        return folder
    if not _REPOSITORY.fullmatch(model) or _FOLDER_DIGEST.fullmatch(revision):
        raise InputError(f"{model}: is neither a folder nor a name on the Hugging Face Hub, such as owner/model")
    return _snapshot(model, revision or None)


def model_files(folder: Path) -> list[Path]:
    """The files of a model's folder that loading it reads."""
    files = [file for pattern in _SMALL_FILES for file in folder.glob(pattern)]
    for pattern in _WEIGHT_FILES:
        if weights := list(folder.glob(pattern)):
            return sorted(files + weights)
    return sorted(files)


def weights_mark(name: str) -> int:
    """A short digest of the model's weights, which is the same for a download and for a copy of it in a folder."""
    files = [file for file in model_files(model_folder(name)) if file.suffix in (".safetensors", ".bin")]
    return mark_of(*map(file_digest, files))


@contextmanager
def loading(name: str, kind: str) -> Iterator[None]:
    """Turn a library's failure to load a model into an InputError. Each has its own kinds of exception."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        model, _ = split_revision(name)
        if "trust_remote_code" in str(error):
            raise InputError(f"{model}: needs its own code to load, and code from a model is never run") from None
        raise InputError(f"{model}: cannot be loaded as {kind}: {_first_line(error)}") from None


def _holds_model(folder: Path) -> bool:
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHT_FILES)
    return has_weights and (folder / "config.json").is_file()


def _folder_digest(folder: Path) -> str:
    return data_digest({file.name: file_digest(file) for file in model_files(folder)})


def _snapshot(repository: str, revision: str | None) -> Path:
    with suppress(OSError):  # it is absent, or its download was cut short
        if folder := _fetch(repository, revision, local_files_only=True):
            return folder
    logger.info(f"Downloading {repository} from the Hugging Face Hub. This is needed only once")
    try:
        folder = _fetch(repository, revision, local_files_only=False)
    except Exception as error:  # the client and its transports each have their own kinds
        if revision is None and (cached := _newest_cached(repository)):
            return cached
        raise InputError(f"{repository}: cannot be downloaded: {_cause(error, revision)}") from None
    if folder is None:
        raise InputError(f"{repository}: holds no model; it needs config.json and model.safetensors")
    return folder


def _fetch(repository: str, revision: str | None, local_files_only: bool) -> Path | None:
    """The repository's folder, with the first kind of weights that it has."""
    from huggingface_hub import snapshot_download  # most commands do without it

    for weights in _WEIGHT_FILES:
        wanted = [*_SMALL_FILES, weights, f"*/{weights}"]  # an exported model may have its networks in subfolders
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=wanted, local_files_only=local_files_only
        )
        if _holds_model(Path(folder)):
            return Path(folder)
    return None


def _newest_cached(repository: str) -> Path | None:
    """A model that was fetched by its commit, as the ready model's are, is not found under the name of its branch."""
    from huggingface_hub import errors, scan_cache_dir

    with suppress(errors.CacheNotFound):
        revisions = [found for repo in scan_cache_dir().repos if repo.repo_id == repository for found in repo.revisions]
        for found in sorted(revisions, key=lambda found: -found.last_modified):
            if _holds_model(found.snapshot_path):
                logger.info(f"The Hub cannot be reached, so {repository} is taken at revision {found.commit_hash}")
                return found.snapshot_path
    return None


def _cause(error: Exception, revision: str | None) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "its owner must grant access; ask on its page, and then run `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such model, and it is no folder either. A private model needs `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision}"
    reason = _first_line(error.__cause__ or error)
    return f"{reason}. Check the name and the network, or download it elsewhere and name its folder"


def _first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__
