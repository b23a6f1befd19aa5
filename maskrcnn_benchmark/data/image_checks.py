"""Looking at all the image files of a split, before they are needed."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.images import Header, Size, read_header
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.structures.annotations import Split

logger = logging.getLogger(__name__)

_THREADS = 8  # most of the time goes to waiting for the disk
_FILES_PER_TASK = 64


def read_headers(files: Sequence[str], decode: bool = False) -> list[Header | InputError]:
    """For each file, its header or the reason why it cannot be read."""
    parts = [files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK)]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        finished = pool.map(lambda part: [_header_or_error(file, decode) for file in part], parts)
        headers = itertools.chain.from_iterable(finished)
        return list(progress(headers, "Checking image files", len(files), "image"))
    finally:
        pool.shutdown(cancel_futures=True)


def _header_or_error(file: str, decode: bool) -> Header | InputError:
    if not file:
        return InputError("has no 'file'")
    try:
        return read_header(file, decode)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds the pixels


def noted_headers(name: str, files: Sequence[str], decode: bool = False) -> list[Header | InputError]:
    """The headers of a data set's files. The log says which are animations, and how deep images are scaled."""
    headers = read_headers(files, decode)
    readable = [header for header in headers if isinstance(header, Header)]
    if animated := [header.file for header in readable if header.is_animated]:
        logger.warning(f"{name}: only the first frame or page is used of {first_few(animated)}")
    for white in sorted({header.guessed_white for header in readable if header.guessed_white}):
        scaled = [header.file for header in readable if header.guessed_white == white]
        logger.info(f"Read as {white.bit_length()} bits, with {white:,} as white: {first_few(scaled)}")
    return headers


def stored_sizes(name: str, files: Sequence[str]) -> dict[str, Size]:
    """The size of each file that can be read. Whatever needs the pixels of the others reports them."""
    headers = zip(files, noted_headers(name, files), strict=True)
    return {file: header.stored_size for file, header in headers if isinstance(header, Header)}


def file_problems(split: Split, decode: bool) -> Iterator[Problem]:
    """A problem for each image whose file cannot be read, or does not agree with its record."""
    for record, header in zip(split, noted_headers(split.name, split.file_names(), decode), strict=True):
        try:
            if isinstance(header, InputError):
                raise header
            header.view_for(record.annotated_as, record.size)
        except InputError as error:
            yield Problem.of(f"image {record.id}", error)


def check_image_files(split: Split) -> None:
    """Find a missing file, a wrong size or an unsettled EXIF orientation now, not a day into training."""
    files = split.file_names()
    if unnamed := [image_id for image_id, file in zip(split.ids, files, strict=True) if not file]:
        raise InputError(f"{split.name}: image {first_few(unnamed)} has no 'file', and this model reads pixels")
    looked_for = progress(files, "Finding image files", len(files), "image")
    if missing := [file for file in looked_for if not os.path.isfile(file)]:
        raise InputError(f"{split.name}: missing image {first_few(missing, 2)}")
    if split.sizes_are_trusted:
        return
    if problems := list(file_problems(split, decode=False)):
        others = f"\n`sgg check-data` lists all {len(problems):,} such images" if len(problems) > 1 else ""
        raise InputError(f"{split.name}: {problems[0]}{others}")
