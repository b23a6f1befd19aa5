"""The Visual Genome and Open Images readers against the reference loaders' answers."""

import shutil

import numpy as np
import pytest
from helpers import REFERENCE, read
from miniatures import lay_out_open_images, lay_out_visual_genome
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.data.transforms import training_view

VG = REFERENCE / "metrics/loader_vg/expected"
OPEN_IMAGES = REFERENCE / "metrics/loader_open_images/expected"
VG_NAME = "VG_stanford_filtered_with_attribute"


@pytest.fixture
def root(tmp_path):
    lay_out_visual_genome(tmp_path, images=False)
    lay_out_open_images(tmp_path, images=False)
    return tmp_path


def check_split(split, expected):
    assert list(split.vocabulary.objects) == expected["object_classes"]
    assert list(split.vocabulary.predicates) == expected["predicate_classes"]
    rng = np.random.default_rng(0)
    for record, image in zip(split, expected["images"], strict=True):
        assert (record.id, record.width, record.height) == (image["id"], image["width"], image["height"])
        np.testing.assert_array_equal(record.boxes, np.float32(image["boxes"]))
        assert (record.labels.tolist(), record.relations.tolist()) == (image["labels"], image["relations"])
        views = [training_view(record, rng) for _ in range(40)]
        wanted = image["training_view"]
        np.testing.assert_array_equal(views[0].boxes, record.boxes[wanted["kept_boxes"]])
        assert len(views[0].relations) == len(wanted["pairs"])
        drawn = {tuple(relation) for view in views for relation in view.relations.tolist()}
        possible = set()
        for subject, object_, predicates in wanted["pairs"]:
            possible |= {(subject, object_, predicate) for predicate in predicates}
        assert drawn == possible


@pytest.mark.parametrize(("name", "settings"), read(VG / "index.json")["files"].items())
def test_visual_genome(root, name, settings):
    catalog = Catalog(root, 8, not settings["drop_images_without_relations"], settings["overlap_filter"])
    check_split(catalog.read(f"{VG_NAME}_{settings['split']}"), read(VG / f"{name}.json"))


@pytest.mark.parametrize("overlap_only", [False, True])
def test_visual_genome_statistics(root, overlap_only):
    stats = count_statistics(Catalog(root, 8, overlap_only=overlap_only).read(f"{VG_NAME}_train"))
    expected = np.load(VG / "statistics.npz")
    np.testing.assert_array_equal(stats.frequency_matrix(), expected["fg_matrix"])
    np.testing.assert_allclose(stats.frequency_logits(), expected["pred_dist"], atol=1e-6)


@pytest.mark.parametrize("part", ["train", "val", "test"])
def test_open_images(root, part):
    split = Catalog(root).read(f"openimage_v6_{part}")
    check_split(split, read(OPEN_IMAGES / f"{part}.json"))
    assert split.protocol == "open_images"


def test_open_images_statistics(root):
    stats = count_statistics(Catalog(root).read("openimage_v6_train"))
    expected = np.load(OPEN_IMAGES / "statistics.npz")
    np.testing.assert_array_equal(stats.frequency_matrix(), expected["fg_matrix"])
    np.testing.assert_allclose(stats.frequency_logits().exp(), expected["pred_dist"], atol=1e-6)


def test_the_files_without_attributes(root):
    shutil.move(root / "vg/VG-SGG-with-attri.h5", root / "vg/VG-SGG.h5")
    shutil.move(root / "vg/VG-SGG-dicts-with-attri.json", root / "vg/VG-SGG-dicts.json")
    check_split(Catalog(root, 8).read("VG_stanford_filtered_test"), read(VG / "test.json"))


def test_an_images_real_size_wins_over_the_recorded_one(root):
    recorded = Catalog(root, 8).read(f"{VG_NAME}_test")[0]
    (root / "vg/VG_100K_2").mkdir()
    Image.new("RGB", (2 * recorded.width, 2 * recorded.height)).save(root / f"vg/VG_100K_2/{recorded.id}.jpg")
    real = Catalog(root, 8).read(f"{VG_NAME}_test")[0]
    assert real.size == (2 * recorded.width, 2 * recorded.height) and "VG_100K_2" in real.file
    np.testing.assert_array_equal(real.boxes[:, :2], 2 * recorded.boxes[:, :2])


def test_a_truncated_h5_file_is_named(root):
    path = root / "vg/VG-SGG-with-attri.h5"
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"VG-SGG-with-attri\.h5: truncated"):
        Catalog(root).read(f"{VG_NAME}_test")
