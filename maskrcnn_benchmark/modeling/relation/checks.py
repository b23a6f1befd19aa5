"""What a head and a scorer must return."""

import torch

from maskrcnn_benchmark.common.returned import check_losses, check_tensor, wrong_return
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.heads.base import HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput, RelationOutput


def check_head_output(head: RelationHead, spec: HeadSpec, scene: Scene, output: object) -> None:
    """It reads shapes alone, so it never waits for the device."""
    if not isinstance(output, HeadOutput):
        raise wrong_return(head, "forward", "a HeadOutput", output)
    num_objects, num_pairs = len(scene.objects), len(scene.pairs)
    check_tensor(head, "forward", output.logits, {"P": num_pairs, "R": spec.num_predicates}, "logits")
    check_tensor(head, "forward", output.pair_features, {"P": num_pairs, "width": None}, "pair_features")
    check_tensor(head, "forward", output.object_logits, {"N": num_objects, "C": spec.num_classes}, "object_logits")
    check_tensor(head, "forward", output.labels, {"N": num_objects}, "labels", whole=True)
    check_losses(head, "forward", output.losses)
    if head.embeds_labels and spec.soft_labels:  # only `smoothed` fusion reads them
        if output.label_embeddings is None:
            raise wrong_return(head, "forward", "[N, E] `label_embeddings` unless it sets embeds_labels = False", None)
        shape = {"N": num_objects, "E": spec.embed_dim}
        check_tensor(head, "forward", output.label_embeddings, shape, "label_embeddings")


def checked_scores(scorer: Scorer, output: RelationOutput) -> torch.Tensor:
    """The scorer's [P, R] scores."""
    scores = scorer(output)
    if scorer.is_built_in():  # the look at the values below waits for the device
        return scores
    num_pairs, num_predicates = output.predicate_logits.shape
    check_tensor(scorer, "forward", scores, {"P": num_pairs, "R": num_predicates})
    if (scores < 0).any():
        raise wrong_return(scorer, "forward", "scores of 0 or more, such as probabilities", scores.min().item())
    return scores
