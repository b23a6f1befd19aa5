"""Draw a small data set, train MOTIFS on it with cross-entropy and with SCR, and compare the two in a report.

example:
  sgg demo --output checkpoints/demo
"""

import argparse
from pathlib import Path

_LOSSES = {"cross-entropy": "cross_entropy", "SCR": "scr"}
_METRICS = ("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100", "F@100")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("checkpoints/demo"),
        metavar="DIR",
        help="the folder for the data, the runs and the report (%(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config.loading import SHIPPED, as_words, load_config
    from maskrcnn_benchmark.data.shapes import draw_shapes
    from maskrcnn_benchmark.report.page.pictures import Gallery
    from maskrcnn_benchmark.report.saving import save_report
    from maskrcnn_benchmark.report.stored_tests import StoredTests
    from maskrcnn_benchmark.report.tables import percent, text_table
    from maskrcnn_benchmark.report.tables.summary import Summary
    from maskrcnn_benchmark.runs.folders import OutputFolder
    from maskrcnn_benchmark.runs.stored import find_runs
    from maskrcnn_benchmark.workflows.train.run import run_training

    output = arguments.output
    print(f"Drawing shapes in {output / 'shapes'}. The backbone stays random: that is enough to tell colours apart.")
    with OutputFolder(output / "shapes", "shapes").replacing() as staging:
        draw_shapes(staging)

    rows = []
    for name, loss in _LOSSES.items():
        print(f"\n== MOTIFS with {name} ==")
        settings = {
            "DATASETS.ROOT": str(output),
            "OUTPUT_DIR": str(output / loss),
            "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": "0.5",  # none of the drawings' predicates has a side
            "MODEL.ROI_RELATION_HEAD.LOSS.NAME": loss,
        }
        [result] = run_training(load_config(SHIPPED / "demo/relations.yaml", as_words(settings)))
        rows.append([name, *(percent(result.metrics[metric]) for metric in _METRICS)])

    print("\nPredCls on the drawn test images. Mean recall (mR) counts every predicate alike, however rare.\n")
    print(text_table(["", *_METRICS], rows))
    runs = find_runs([output / loss / "inference/test" for loss in _LOSSES.values()])
    page = save_report(Summary.of_report(runs, StoredTests()), Gallery(), output)
    print(f"\nOpen {page} for plots and pictures.")
