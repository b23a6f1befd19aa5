"""Miniatures of the files that the docs expect a reader to bring. Each function writes into the working directory."""

import shutil
from pathlib import Path

import av
import numpy as np
from helpers import REFERENCE, read, sgg, write
from labelled_drawings import save_drawing
from matplotlib.cbook import get_sample_data
from miniatures import lay_out_visual_genome, write_glove
from PIL import Image
from pycocotools import mask as coco
from small_sets import data_set, named_scene

from maskrcnn_benchmark.data.shapes import draw_shapes
from maskrcnn_benchmark.structures.vg150 import VG150

DETECTOR = "configs/e2e_relation_detector_X_101_32_8_FPN_1x.yaml"


def annotated_photos():
    """photos/ with a dozen drawings. Returns their annotations in our format, with names for the labels."""
    draw_shapes(Path("drawn"), {"train": 12})
    content = read("drawn/train.json")
    Path("photos").mkdir(exist_ok=True)
    for image in content["images"]:
        file = f"photos/{image['id']}.jpg"
        Image.open(Path("drawn", image["file"])).save(file)
        image["file"] = file
        image["labels"] = [content["object_classes"][label - 1] for label in image["labels"]]
        image["relations"] = [[*ends, content["predicate_classes"][number - 1]] for *ends, number in image["relations"]]
    return content


def coco_photos():
    """all.json, in COCO's format: a mug on a desk in each of ten images of photos/."""
    content = {
        "categories": [{"id": 1, "name": "mug"}, {"id": 2, "name": "desk"}],
        "rel_categories": [{"id": 1, "name": "on"}],
        "images": [],
        "annotations": [],
        "rel_annotations": [],
    }
    for number in range(1, 11):
        save_drawing(Path(f"photos/coco_{number}.jpg"), shade=255 - 5 * number)
        mug = {"id": 2 * number, "image_id": number, "category_id": 1, "bbox": [40, 60, 59, 59]}
        desk = {"id": 2 * number + 1, "image_id": number, "category_id": 2, "bbox": [20, 130, 179, 49]}
        relation = {"image_id": number, "subject_id": mug["id"], "predicate_id": 1, "object_id": desk["id"]}
        content["images"].append({"id": number, "file_name": f"coco_{number}.jpg"})
        content["annotations"] += [mug, desk]
        content["rel_annotations"].append(relation)
    write(Path("all.json"), content)


def label_studio_export():
    """export.json: the stored task with a mug on a desk, for each of ten copies of its drawing in photos/."""
    task = read(REFERENCE / "label_studio/drawn.json")[4]
    tasks = []
    for number in range(1, 11):
        save_drawing(Path(f"photos/task_{number}.png"), shade=255 - number)
        tasks.append(task | {"id": number, "data": {"image": f"/data/local-files/?d=task_{number}.png"}})
    write(Path("export.json"), tasks)


def files_to_convert():
    """One for each converter but PSG's."""
    coco_photos()
    label_studio_export()
    _vrd()
    _open_images()
    _raw_visual_genome()


def _vrd():
    mug, desk = {"category": 0, "bbox": [60, 119, 40, 99]}, {"category": 1, "bbox": [130, 179, 20, 199]}
    write(Path("annotations_test.json"), {"a.jpg": [{"subject": mug, "predicate": 0, "object": desk}]})
    write(Path("objects.json"), ["mug", "desk"])
    write(Path("predicates.json"), ["on"])
    save_drawing(Path("sg_test_images/a.jpg"))


def _open_images():
    header = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
    Path("validation-vrd.csv").write_text(f"{header}\n00a1b2c3d4e5f607,/m/1,/m/2,0.1,0.5,0.2,0.6,0,1,0.5,1,on\n")
    Path("classes-vrd.csv").write_text("/m/1,Mug\n/m/2,Desk\n")
    Path("relationships-description.csv").write_text("on,on\n")
    Path("sizes.csv").write_text("file,width,height\n00a1b2c3d4e5f607.jpg,200,100\n")


def _raw_visual_genome():
    mug = {"object_id": 1, "name": "mug", "x": 40, "y": 60, "w": 59, "h": 59}
    desk = {"object_id": 2, "name": "desk", "x": 20, "y": 130, "w": 179, "h": 49}
    numbers = range(1, 21)
    relationships = [{"subject": mug, "predicate": "on", "object": desk}]
    write(Path("relationships.json"), [{"image_id": n, "relationships": relationships} for n in numbers])
    write(Path("image_data.json"), [{"image_id": n, "width": 320, "height": 200} for n in numbers])
    for number in numbers:
        save_drawing(Path(f"VG_100K/{number}.jpg"), shade=255 - number)


def psg_with_masks(annotations, panoptic):
    """The reference case of masks, and its predictions as psgtr.json."""
    masks = REFERENCE / "masks"
    write(Path(annotations), read(masks / "psg.json"))
    shutil.copytree(masks / "panoptic", Path(panoptic, "panoptic"))
    predictions = read(masks / "predictions.json")
    with np.load(masks / "masks.npz") as pixels:
        for key, graph in predictions.items():
            codes = [coco.encode(np.asfortranarray(mask, np.uint8)) for mask in pixels[key]]
            graph["masks"] = [code | {"counts": code["counts"].decode()} for code in codes]
    write(Path("psgtr.json"), predictions)


def vg150_boxes():
    """Each split has every predicate once."""
    names = {"object_classes": VG150.objects, "predicate_classes": VG150.predicates}
    for split, first in {"train": 100, "val": 200, "test": 300}.items():
        images = [named_scene(number, "man", name, "horse") for number, name in enumerate(VG150.predicates, first)]
        data_set(Path(f"datasets/vg150_boxes/{split}.json"), images, names)


def visual_genome():
    """With GloVe and a trained detector, where the paper's configs look for them."""
    lay_out_visual_genome(Path("datasets"))
    write_glove(Path("datasets/glove"), read("datasets/vg/VG-SGG-dicts-with-attri.json")["label_to_idx"])
    settings = ["MODEL.WEIGHT", "", "SOLVER.TO_VAL", False, "OUTPUT_DIR", "checkpoints/pretrained_faster_rcnn"]
    sgg("train", "--skip-test", "--config-file", DETECTOR, *settings)


def photograph(path):
    """A public-domain portrait that Matplotlib ships, of a person with a hat."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    _portrait().save(path)


def vrd_photos():
    """One test image: that portrait."""
    photograph("datasets/vrd_photos/17.jpg")
    image = {"id": "17", "file": "17.jpg", "width": 256, "height": 300, "labels": ["person", "hat"]}
    image |= {"boxes": [[10, 10, 255, 299], [75, 10, 185, 85]], "relations": [[0, 1, "wear"]]}
    names = {"object_classes": ["person", "hat"], "predicate_classes": ["wear", "under"]}
    data_set(Path("datasets/vrd_photos/test.json"), [image], names)


def clip():
    """Three frames of that portrait, which are enough for an event."""
    frame = av.VideoFrame.from_image(_portrait())
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=1, width=frame.width, height=frame.height)
        for number in range(3):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _portrait():
    return Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((256, 300))
