"""List the photographs that show a relation, the most probable first, from the output folder of `sgg predict`.

python examples/find_photographs.py graphs person riding bicycle
"""

import argparse
import csv
import re
import sys
from pathlib import Path


def find(folder: Path, subject: str, predicate: str, object_: str) -> dict[str, float]:
    """The best score of each image that has this relation."""
    scores: dict[str, float] = {}
    with open(folder / "triplets.csv", encoding="utf-8-sig", newline="") as table:
        for row in csv.DictReader(table):
            if (row["subject"], row["predicate"], row["object"]) == (subject, predicate, object_):
                image = re.sub(r"^'(?=\s*[=+\-@])", "", row["image"])  # it keeps a spreadsheet from running the name
                scores[image] = max(float(row["score"]), scores.get(image, 0))
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("subject")
    parser.add_argument("predicate")
    parser.add_argument("object")
    arguments = parser.parse_args()
    scores = find(arguments.folder, arguments.subject, arguments.predicate, arguments.object)
    for image in sorted(scores, key=lambda image: -scores[image]):
        print(f"{scores[image]:.2f}  {image}")
    if not scores:
        print(f"None found. The model's names are in {arguments.folder / 'classes.json'}", file=sys.stderr)
