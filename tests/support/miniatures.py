"""The reference annotations, laid out as the benchmarks are."""

import shutil

import numpy as np
from helpers import REFERENCE, read, write
from PIL import Image

from maskrcnn_benchmark.structures.psg import PSG_PREDICATES

# Scene-Graph-Benchmark's architecture, narrow and on small images.
NARROW = {
    "INPUT.MIN_SIZE_TRAIN": 64, "INPUT.MAX_SIZE_TRAIN": 96, "INPUT.MIN_SIZE_TEST": 64, "INPUT.MAX_SIZE_TEST": 96,
    "DATALOADER.NUM_WORKERS": 0,
    "MODEL.BACKBONE.CONV_BODY": "R-50-FPN",
    "MODEL.RESNETS.NUM_GROUPS": 2, "MODEL.RESNETS.WIDTH_PER_GROUP": 2, "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8, "MODEL.RESNETS.BACKBONE_OUT_CHANNELS": 4, "MODEL.RPN.RPN_MID_CHANNEL": 4,
    "MODEL.RPN.PRE_NMS_TOP_N_TRAIN": 20, "MODEL.RPN.PRE_NMS_TOP_N_TEST": 20, "MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 6,
    "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 16, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 2,
    "RH.CONTEXT_HIDDEN_DIM": 8, "RH.CONTEXT_POOLING_DIM": 16,
}  # fmt: skip
NARROW = [word for item in NARROW.items() for word in item]
_NARROW_HEADS = {
    "BGNNPredictor": {"BGNN_MODULE.GRAPH_HIDDEN_DIM": 8},
    "SGTransformerPredictor": {
        "SG_TRANSFORMER.HIDDEN_DIM": 8,
        "SG_TRANSFORMER.INNER_DIM": 8,
        "SG_TRANSFORMER.KEY_DIM": 2,
        "SG_TRANSFORMER.VAL_DIM": 2,
    },
    "MSDNPredictor": {"MSDN_MODULE.GRAPH_HIDDEN_DIM": 4},
    "AGRCNNPredictor": {"GRCNN_MODULE.GRAPH_HIDDEN_DIM": 4},
    "GPSNetPredictor": {"GPSNET_MODULE.GRAPH_HIDDEN_DIM": 4},
    "KERNPredictor": {"KERN_MODULE.GRAPH_HIDDEN_DIM": 4},
    "RelDNPredictor": {"RELDN.HIDDEN_DIM": 8},
    "PrototypeEmbeddingNetwork": {"PENET.HIDDEN_DIM": 8},
    "SHAPredictor": {"SHA.INNER_DIM": 8, "SHA.KEY_DIM": 2, "SHA.VAL_DIM": 2},
    "DRMPredictor": {"DRM.INNER_DIM": 8, "DRM.KEY_DIM": 2, "DRM.VAL_DIM": 2, "DRM.UNION_DIM": 8},
    "REACTPlusPlusPredictor": {"REACT.HIDDEN_DIM": 8},
    "DT2Predictor": {"DT2.BODY": "test_resnet", "DT2.CROP_SIZE": 16},
}


def narrow_head(name):
    return [word for key, value in _NARROW_HEADS.get(name, {}).items() for word in (f"RH.{key}", value)]


def _paint(path, size):
    path.parent.mkdir(exist_ok=True)
    blocks = np.random.default_rng([*size, *path.name.encode()]).integers(0, 255, (6, 6, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(path)


def lay_out_visual_genome(root, images=True):
    folder = shutil.copytree(REFERENCE / "metrics/loader_vg", root / "vg", ignore=lambda *_: ["expected"])
    for number, image in enumerate(read(folder / "image_data.json") if images else []):
        _paint(
            folder / ("VG_100K", "VG_100K_2")[number % 2] / f"{image['image_id']}.jpg",
            (image["width"], image["height"]),
        )


def lay_out_open_images(root, images=True):
    folder = root / "openimages/open_image_v6"
    shutil.copytree(REFERENCE / "metrics/loader_open_images/annotations", folder / "annotations")
    for file in folder.glob("annotations/vrd-*.json") if images else []:
        for image in read(file):
            _paint(folder / "images" / f"{image['img_fn']}.jpg", tuple(image["img_size"]))
    folder.with_name("open_image_v4").symlink_to(folder)


def lay_out_gqa(root):
    """Images 0 to 4 are in the training file, and 5 to 7 in the test file."""
    names = {"ind_to_classes": ["__background__", "mug", "desk"], "ind_to_predicates": ["__background__", "on", "by"]}
    folder = write(root / "gqa200/GQA_200_ID_Info.json", names).parent
    for part, numbers in {"Train": range(5), "Test": range(5, 8)}.items():
        lists = {
            "filenames_all": [f"{n}.jpg" for n in numbers],
            "img_info_all": [{"width": 128, "height": 96}] * len(numbers),
            "gt_boxes_all": [[[0] * 4] * 2 if n == 6 else [[n, 10, 40, 40], [-2, 30, 130, 96]] for n in numbers],
            "gt_classes_all": [[1, 2]] * len(numbers),
            "relationships_all": [[[0, 1, 1], [0, 1, 1], [0, 1, 2]]] * len(numbers),
        }
        write(folder / f"GQA_200_{part}.json", lists)
        for name in lists["filenames_all"]:
            _paint(folder / "images" / name, (128, 96))


def lay_out_psg(root):
    """Images 0 and 1 are for testing, and 1 has no relation."""
    (root / "coco").mkdir()
    data = []
    for n in range(7):
        boxes = [{"bbox": [n, 10, 40, 40], "category_id": 0}, {"bbox": [0, 30, 128, 96], "category_id": 1}]
        image = {"image_id": str(n), "file_name": f"train2017/{n}.jpg", "width": 128, "height": 96}
        data.append(image | {"annotations": boxes, "relations": [] if n == 1 else [[0, 1, 3], [0, 1, 0], [0, 1, 3]]})
        _paint(root / "coco" / image["file_name"], (128, 96))
    names = {"thing_classes": ["cup"], "stuff_classes": ["table-merged"], "predicate_classes": PSG_PREDICATES}
    write(root / "psg/psg.json", names | {"data": data, "test_image_ids": ["0", "1"]})


def write_glove(folder, names):
    folder.mkdir(exist_ok=True)
    rows = (f"{name} {' '.join([str(number / 100)] * 200)}\n" for number, name in enumerate(names))
    (folder / "glove.6B.200d.txt").write_text("".join(rows))
    return folder
