"""The files of GQA-200 and PSG, as drafts."""

from dataclasses import replace
from pathlib import Path

from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts, plain_names
from maskrcnn_benchmark.data.readers.benchmarks import Annotations, clipped, read_gqa, read_psg
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.data.sources import GQA_NAMES_FILE
from maskrcnn_benchmark.structures.psg import ON_BOXES
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def gqa_drafts(path: Path, names_file: Path | None) -> Drafts:
    """The file of names lies beside the annotations unless it is given."""
    faulty: list[Problem] = []
    return _drafts(read_gqa(path, names_file or path.with_name(GQA_NAMES_FILE), faulty.append), faulty)


def psg_drafts(path: Path) -> Drafts:
    faulty: list[Problem] = []
    return replace(_drafts(read_psg(path, faulty.append), faulty), remarks=[f"{ON_BOXES}."])


def _drafts(annotations: Annotations, faulty: list[Problem]) -> Drafts:
    drafts = []
    for record in map(clipped, annotations.records):
        relations = [(subject, object_, predicate) for subject, object_, predicate in record.relations.tolist()]
        drafts.append(
            Draft(record.id, record.file, record.size, record.boxes.tolist(), record.labels.tolist(), relations)
        )
    names = annotations.vocabulary
    vocabulary = Vocabulary(
        plain_names(names.objects, "object classes"), plain_names(names.predicates, "predicate classes")
    )
    return Drafts(vocabulary, drafts, passed_over=annotations.passed_over, strays=faulty, test_ids=annotations.test_ids)
