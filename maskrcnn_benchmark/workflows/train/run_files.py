"""The files of a run's folder that describe the run: its config, its record and its plug-ins' source."""

import itertools
import math
import shutil
from dataclasses import asdict
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.common.digests import bytes_digest, data_digest
from maskrcnn_benchmark.common.files import atomic_path, write_json, write_text
from maskrcnn_benchmark.config.loading import dump_config
from maskrcnn_benchmark.config.plugins import sources_of
from maskrcnn_benchmark.config.run_folder import SAVED_CONFIG, has_every_key
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.record import Record

RECORD = "record.json"
LOSS_BY_PREDICATE = "loss_by_predicate.json"


class RunFiles:
    """Writes the files that describe a run, and replaces none of the user's."""

    def __init__(self, folder: Path, is_resumed: bool):
        """Refuse a folder in which a file of the user's has one of their names."""
        self.folder = folder
        adopted = [RECORD, LOSS_BY_PREDICATE] if is_resumed else []
        saved_config = folder / SAVED_CONFIG
        if saved_config.is_file() and has_every_key(flat_values(read_mapping(saved_config))):
            adopted.append(SAVED_CONFIG)
        self._output = OutputFolder(folder, "run", adopted)
        self._output.check_free([SAVED_CONFIG, RECORD, LOSS_BY_PREDICATE])

    def write(self, cfg: CfgNode, record: Record, model: Model) -> None:
        """Write the config, the record, the plug-ins, and the figures that the loss kept for the report."""
        self._keep_config_if_edited()
        self._copy_plugins(cfg)
        with self._output.replacing() as staging:
            write_text(staging / SAVED_CONFIG, dump_config(cfg))
            write_json(staging / RECORD, asdict(record))
            if figures := _loss_by_predicate(model):
                write_json(staging / LOSS_BY_PREDICATE, figures)

    def _keep_config_if_edited(self) -> None:
        """Copy the saved config, with its comments, to another name if the user has edited it."""
        path = self.folder / SAVED_CONFIG
        if not path.is_file() or SAVED_CONFIG in OutputFolder(self.folder, "run").written_earlier():
            return
        for number in itertools.count(1):
            copy = self.folder / f"config.earlier_{number}.yml"
            if not copy.exists():
                shutil.copy(path, copy)
                return

    def _copy_plugins(self, cfg: CfgNode) -> None:
        """Copy the plug-ins' source. Each version gets its own folder, so a copy is never replaced."""
        for plugin in cfg.PLUGINS:
            sources = sources_of(plugin)
            version = data_digest({name: bytes_digest(source) for name, source in sources.items()})[:8]
            for name, source in sources.items():
                copy = self.folder / "plugins" / f"{Path(plugin).stem}-{version}" / name
                if not copy.exists():
                    with atomic_path(copy) as partial:
                        partial.write_bytes(source)


def _loss_by_predicate(model: Model) -> dict[str, dict[str, float]]:
    names = model.vocabulary.predicates
    figures = {}
    for quantity, values in model.by_predicate().items():
        by_name = zip(names, values[1:].tolist(), strict=True)
        figures[quantity] = {name: value for name, value in by_name if math.isfinite(value)}
    return figures if any(figures.values()) else {}
