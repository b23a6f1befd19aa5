"""Which file a task of Label Studio shows. A task has only an address, and the user's files may lie anywhere."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, first_few, printable
from maskrcnn_benchmark.data.convert.image_search import files_below
from maskrcnn_benchmark.data.readers.images import readable_extensions
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.structures.annotations import View
from maskrcnn_benchmark.structures.vocabulary import plain_name

# What `sgg predict --label-studio` adds to a task: its image's id to `data`, and its original's digest to `meta`.
ID_KEY = "sgg_id"
DIGEST_KEY = "sgg_digest"
LOCAL_FILES = "/data/local-files/?d="

_SERVER = re.compile(r"^(https?|file)://[^/]*")
_BUCKET = re.compile(r"^[a-z][a-z0-9-]+://")
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")


@dataclass(frozen=True)
class TaskImage:
    address: str  # as the task has it
    path: str  # the part of that which names a file
    name: str  # by which the user knows it
    digest: str = ""  # of the user's file, if the task says so

    @property
    def view(self) -> View:
        """Every browser turns a JPEG by its EXIF orientation. For other formats they differ."""
        is_turned = self.digest or self.path.lower().endswith((".jpg", ".jpeg"))
        return View.SHOWN if is_turned else View.UNSTATED


def image_of(task: Any) -> TaskImage:
    data = parsing.required(task, "data")
    address = _address(data)
    path = parsing.file_path(_path_in(address), "data")
    if ID_KEY in data:
        meta = task.get("meta")
        digest = meta.get(DIGEST_KEY, "") if isinstance(meta, dict) else ""
        return TaskImage(address, path, parsing.image_id(data[ID_KEY]), str(digest))
    upload = _UPLOAD.search(path)
    return TaskImage(address, path, printable(upload[1] if upload else path or address))


def _address(data: Any) -> str:
    """The labelling config says which field is the image, but the export does not hold the config."""
    if not isinstance(data, dict):
        raise InputError("'data' must be a JSON object")
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value}
    keys = [key for key, text in texts.items() if os.path.splitext(_path_in(text))[1].lower() in readable_extensions()]
    if "image" in texts:
        keys = ["image"]
    elif len(texts) == 1:
        keys = list(texts)
    if len(keys) != 1:
        fields = first_few([repr(key) for key in keys or data]) or "none"
        raise InputError(f"its 'data' must have the address of one image, best as 'image'. Its fields: {fields}")
    if texts[keys[0]].startswith("data:"):
        raise InputError("holds its image itself, in place of the address of a file")
    return texts[keys[0]]


def _path_in(address: str) -> str:
    """The path in an address of a web server, of a bucket, or of Label Studio's uploads or local files."""
    before_query, _, query = address.partition("?")
    if "/data/local-files" in before_query:
        return parse_qs(query).get("d", [""])[0]
    if _SERVER.match(address) or address.startswith("/data/upload/"):
        return unquote(_SERVER.sub("", before_query)).lstrip("/")
    return _BUCKET.sub("", address)


class ImageFolder:
    """The user's images, among which an upload has another name, and the original of a copy may have any."""

    def __init__(self, folder: Path | None):
        self._files = files_below(folder) if folder else []
        self._names = {os.path.basename(file) for file in self._files}

    def name_of(self, image: TaskImage) -> str:
        """The name by which `find_files` is to look for the image."""
        if not self._files:
            return image.name
        if os.path.basename(image.path) in self._names:
            return image.path
        if image.digest:
            copies = self._by_digest.get(image.digest, [image.path])
            return next((file for file in copies if Path(file).as_posix().endswith(f"/{image.name}")), copies[0])
        if not _UPLOAD.search(image.path):
            return image.path
        originals = self._by_uploaded_name.get(_as_uploaded(image.name), [image.name])
        if len(originals) > 1:
            raise InputError(f"could be {originals[0]} or {originals[1]}")
        return originals[0]

    @cached_property
    def _by_digest(self) -> dict[str, list[str]]:
        return self._files_by(image_digests(self._files))

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        return self._files_by([_as_uploaded(os.path.basename(file)) for file in self._files])

    def _files_by(self, keys: list[str]) -> dict[str, list[str]]:
        files = defaultdict(list)
        for key, file in zip(keys, self._files, strict=True):
            files[key].append(file)
        return files


def _as_uploaded(name: str) -> str:
    """An upload loses its punctuation, and gets underscores for its spaces."""
    return re.sub(r"[^\w.-]", "", plain_name(name).replace(" ", "_"))
