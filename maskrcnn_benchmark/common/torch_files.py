"""Reading files written by `torch.save` without running any code in them."""

import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from maskrcnn_benchmark.common.errors import InputError


def _no_logger(*_: object) -> None:
    """Stands in for the logger that Scene-Graph-Benchmark saves along with its plateau schedule."""


def _verify_checksums(path: Path) -> None:
    """Read every entry, so that zipfile checks it. torch does not, and would load a damaged copy."""
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.CRC:  # torch writes 0 when told to compute none
                with archive.open(entry) as stream:
                    while stream.read(1 << 22):
                        pass


def read_torch_file(path: Path, verify: bool = True) -> Any:
    """The tensors and plain data of a file, on the CPU. `verify` checks the file's checksums first."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        is_zip = zipfile.is_zipfile(path)  # the container used before torch 1.6 is not, and has no checksums
        if is_zip and verify:
            _verify_checksums(path)
        with torch.serialization.safe_globals([(_no_logger, "logging.getLogger")]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # damaged bytes surface as almost any exception
        if isinstance(error, pickle.UnpicklingError) and (code := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(
                f"{path}: refused, because it holds {code[1]} and loading that could run code; "
                "only tensors and plain data are read"
            ) from None
        raise InputError(f"{path}: cannot be read; it is cut short, damaged, or not a PyTorch file") from None
