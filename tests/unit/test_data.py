from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import write
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.mirroring import Flip
from maskrcnn_benchmark.data.readers.detections import read_detections
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.word_vectors import read_word_vectors
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.data.transforms import resized_size, training_view
from maskrcnn_benchmark.debias.samplers.bilevel import BiLevel
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.batch import IGNORED, Sample
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

NAMES = Vocabulary(("cat", "dog"), ("on the left of", "upright on", "on the right of", "leftOf"))
RECORD = ImageRecord("7", 100, 50, np.float32([[0, 0, 9, 9], [5, 0, 29, 9]]), np.array([1, 2]), np.array([[0, 1, 1]]))
SPLIT = Split.of("pets", NAMES, [RECORD])


@pytest.mark.parametrize(
    ("size", "expected"), [((413, 290), (273, 192)), ((150, 283), (170, 320)), ((9, 9), (192, 192))]
)
def test_resizing(size, expected):
    assert resized_size(size, 192, 320) == expected


@pytest.mark.parametrize(("predicate", "flipped"), [(1, 3), (3, 1), (2, 2), (IGNORED, IGNORED), (4, None)])
def test_a_flip_keeps_labels_true(predicate, flipped):
    pixels = torch.zeros(50, 100, 3, dtype=torch.uint8)
    pixels[:10, :10] = 255
    sample = Sample("7", RECORD.size, pixels, RECORD.boxes, RECORD.labels, np.array([[0, 1, predicate]]))
    result = Flip(NAMES, 1, {})(sample)
    if flipped is None:  # the vocabulary has no "rightOf"
        assert result is sample
    else:
        assert result.relations.tolist() == [[0, 1, flipped]]
        assert result.boxes.tolist() == [[90, 0, 99, 9], [70, 0, 94, 9]]
        assert result.pixels[:10, 90:].min() == 255


def test_frequency_by_hand():
    # Background: 1, plus the pair that overlaps in each of three images. The counts are then (4, 3, 1, 0, 0).
    records = [RECORD, RECORD, replace(RECORD, relations=np.array([[0, 1, 1], [0, 1, 2]]))]
    stats = count_statistics(Split.of("pets", NAMES, records))
    assert stats.frequency_logits()[1, 2].tolist() == pytest.approx([-0.691, -0.978, -2.071, -6.908, -6.908], abs=1e-3)
    assert stats.predicate_counts.tolist() == [3, 3, 1, 0, 0]


def test_a_frequency_table_past_the_limit():
    names = tuple(map(str, range(5000)))
    with pytest.raises(InputError, match="the limit is"):
        DatasetStats.unknown(Vocabulary(names, names)).frequency_logits()


def test_word_vectors(tmp_path):
    (tmp_path / "glove.6B.2d.txt").write_text("traffic 1 2\nlight 3 4\ncat 5 6\n", encoding="utf-8-sig", newline="\r\n")
    assert read_word_vectors(tmp_path, ["traffic light", "Cat", "zebra"], 2)[1:3].tolist() == [[1, 2], [5, 6]]
    torch.save(({"cat": 1}, torch.eye(3), 3), tmp_path / "glove.6B.3d.pt")
    assert read_word_vectors(tmp_path, ["cat"], 3)[1].tolist() == [0, 1, 0]
    with pytest.raises(InputError, match=r"glove\.6B\.200d\.txt: no such file"):
        read_word_vectors(tmp_path, ["cat"], 200)


@pytest.mark.parametrize(
    ("mode", "colour"), [("L", 128), ("RGBA", (128,) * 4), ("CMYK", (127, 127, 127, 0)), ("I;16", 128 * 257)]
)
def test_image_modes(mode, colour, tmp_path):
    Image.new(mode, RECORD.size, colour).save(tmp_path / "image.tiff")
    assert read_image(replace(RECORD, file=str(tmp_path / "image.tiff"))).getpixel((0, 0)) == (128, 128, 128)


def detection(category, score=0.5, **more):
    return {"image_id": 7, "category_id": category, "bbox": [10, 20, 30, 5], "score": score, **more}


@pytest.mark.parametrize(
    "content",
    [
        [detection(1, 0.1), detection(1), detection(2, 0.75)],
        [detection(9, category_name="cat"), detection(9, 0.75, category_name="dog")],
        {
            "categories": [{"id": 3, "name": "dog"}, {"id": 42, "name": "cat"}],
            "annotations": [detection(42), detection(3, 0.75)],
        },
    ],
)
def test_detections_are_matched_by_name(content, tmp_path):
    found = read_detections(write(tmp_path / "found.json", content), SPLIT, NAMES, limit=2)[0]
    assert found.labels.tolist() == [2, 1]
    assert found.scores.tolist() == [0.75, 0.5]
    assert found.boxes[0].tolist() == [10, 20, 40, 25]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([detection(42)], "category_id 42 is not between 1 and 2"),
        ([detection(1, 93)], "between 0 and 1"),
        ([detection(1, category_name="cats")], "Did you mean cat"),
        ([detection(1, image_id=8)], "no detection for any image"),
        ([detection(1, bbox=[60, 30, 90, 45])], r"\[x, y, w, h\]"),
        ([detection(1, bbox=[0.1, 0.1, 0.3, 0.3])], "fractions"),
    ],
)
def test_bad_detections(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"found\.json: .*{cause}"):
        read_detections(write(tmp_path / "found.json", content), SPLIT, NAMES, limit=2)


@pytest.mark.parametrize("dropped_as", ["ignored", "background"])
def test_bilevel_resampling_by_hand(dropped_as):
    # With t = 0.07, a share of 0.004375 gives 4 repeats and 0.3 gives 1, which is dropped with probability 0.7 * 3 / 4.
    stats = replace(DatasetStats.unknown(NAMES), predicate_counts=torch.tensor([0, 4375, 300_000, 695_625, 0]))
    rng = np.random.default_rng(0)
    sampler = BiLevel(stats, rng, dropped_as=dropped_as)
    record = replace(RECORD, relations=np.array([[0, 1, 1], [1, 0, 2]]))
    views = [training_view(sampler.thin(record, rng), rng).relations[:, 2].tolist() for _ in range(2000)]
    assert sampler.repeats(record) == 4
    assert sampler.repeats(replace(record, relations=record.relations[1:])) == 1
    after_a_drop = (1, IGNORED) if dropped_as == "ignored" else (1,)
    assert {tuple(view) for view in views} == {(1, 2), after_a_drop}
    assert views.count([1, 2]) / len(views) == pytest.approx(0.475, abs=0.03)
