"""The base class of all kinds of model. The engine knows nothing else of them."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.models.checks import check_prediction_list, without_answers
from maskrcnn_benchmark.modeling.models.fine_tuning import carry_over
from maskrcnn_benchmark.modeling.models.shapes_only import shapes_only
from maskrcnn_benchmark.modeling.models.spec import ModelSpec, StartingWeights
from maskrcnn_benchmark.modeling.models.unsaved_tensors import check_rebuilt_alike, unsaved_tensors
from maskrcnn_benchmark.modeling.narrowing import Narrowing
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint


@dataclass(frozen=True)
class Group:
    """Parameters that the optimiser treats alike."""

    parameters: list[nn.Parameter]  # one that is in no group is not trained
    rate_factor: float = 1.0  # multiplies the learning rate
    weight_decay: float = 0.0  # in place of the config's


class OnnxGraphs(NamedTuple):
    """A model as two modules that torch can export."""

    detector: nn.Module | None  # from an image to objects; None if those are given
    relations: nn.Module  # from the objects to triplets
    example_objects: list[Tensor] | None = None  # on which to trace it, if their number is not fixed
    reads_aspect_ratio: bool = True  # what the detector computes depends on the image's shape


class Model(nn.Module, Configurable):
    """A whole model, from images to scene graphs.

    Its constructor takes a ModelSpec, then its options as keyword-only arguments, which become its config keys.
    A new kind defines `losses` and `predict`. All else has a default.
    """

    tasks: ClassVar[tuple[str, ...]] = (Task.PREDCLS, Task.SGCLS, Task.SGDET)  # those that it can be trained for
    reads_pixels: ClassVar[bool] = True  # its samples need `pixels`
    inference_options: ClassVar[tuple[str, ...]] = ()  # options that training does not read, so a test may change them
    training_options: ClassVar[tuple[str, ...]] = ()  # options that only training reads, so any weights fit them
    # Whether it uses the config's keys of a perception; and those of a head, its loss, its stages and its scorer.
    has_perception: ClassVar[bool] = False
    has_head: ClassVar[bool] = False
    # The full keys of a two-stage model that it uses too, such as TEST.RELATION.SCORER.NAME. A part that one names is
    # in `spec.parts`. modeling/models/egtr shows how.
    borrowed_keys: ClassVar[tuple[str, ...]] = ()

    spec: ModelSpec  # what it was built from

    def __init__(self, spec: ModelSpec):
        super().__init__()
        self.spec = spec
        self.narrowing: Narrowing | None = None
        self.runtime = Runtime(torch.device("cpu"))
        self.num_trained_parameters = 0

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars by name, which are added up and each logged. A `global_mean` is the same on any number of GPUs."""
        raise NotImplementedError

    def predict(self, batch: Batch, task: Task) -> list[Prediction]:
        """One prediction for each image, in the resized image's pixels. `task` says what is given of the objects."""
        raise NotImplementedError

    def parameter_groups(self) -> list[Group]:
        """What the optimiser trains. By default that is every parameter with a gradient, and biases are apart."""
        spec, members = self.spec, defaultdict(list)
        for name, parameter in self.trainable_parameters().items():
            is_bias = "bias" in name
            factor = (spec.bias_rate_factor if is_bias else 1) * self.lr_factor(name)
            members[factor, spec.bias_weight_decay if is_bias else spec.weight_decay].append(parameter)
        return [Group(parameters, factor, decay) for (factor, decay), parameters in members.items()]

    def lr_factor(self, parameter_name: str) -> float:
        """The factor on one parameter's learning rate, in the default groups."""
        return 1.0

    def after_step(self, step: int) -> None:
        """Called without gradient when the optimiser has updated the model. Steps count from 1."""

    @property
    def device(self) -> torch.device:
        """Where it runs."""
        return self.runtime.device

    @property
    def vocabulary(self) -> Vocabulary:
        """The names by which the labels of its input are numbered."""
        return self.spec.vocabulary

    # Making one

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        return cls(spec, **spec.options)

    @classmethod
    def for_new_run(cls, spec: ModelSpec, start: StartingWeights | None, runtime: Runtime) -> Self:
        """The model at step 0. The caller seeds the initial weights."""
        if start is None:
            return cls.of(spec).made_ready(runtime)
        if start.names == spec.vocabulary:
            return cls.loaded(spec, start.checkpoint, runtime)
        return cls.fine_tuned(spec, start).made_ready(runtime)

    @classmethod
    def loaded(cls, spec: ModelSpec, checkpoint: "Checkpoint", runtime: Runtime) -> Self:
        """The model with a checkpoint's weights. Anything in the file that does not fit is refused."""
        model = cls.empty(spec, runtime.device)
        model.load_weights(model.weights_in(checkpoint))
        if not cls.is_built_in():
            with blame(checkpoint.path):
                check_rebuilt_alike(model, lambda: cls.of(model.spec), "model")
        return model.made_ready(runtime)

    @classmethod
    def fine_tuned(cls, spec: ModelSpec, start: StartingWeights) -> Self:
        """A model on the CPU that has the tensors of other names wherever they mean the same."""
        old = cls.outline(spec, start.names).weights_in(start.checkpoint)
        model = cls.of(replace(spec, is_new=False))
        carry_over(old, start.names, model, lambda names: cls.outline(spec, names).weights())
        return model

    @classmethod
    def can_skip_initialising(cls, spec: ModelSpec) -> bool:
        """A plug-in's constructor may read its tensors' values or keep them anywhere, so it runs as in training."""
        return cls.is_built_in()

    @classmethod
    def empty(cls, spec: ModelSpec, device: torch.device) -> Self:
        """A model whose weights are about to be replaced."""
        spec = replace(spec, is_new=False)
        if cls.can_skip_initialising(spec):
            with shapes_only():
                model = cls.of(spec)
                if not unsaved_tensors(model):
                    return model.to_empty(device=device)
        return cls.of(spec).to(device)

    @classmethod
    def outline(cls, spec: ModelSpec, names: Vocabulary) -> Self:
        """The model for these names, of which only the shapes count."""
        spec = replace(spec.with_stats(DatasetStats.unknown(names)), is_new=False)
        device = shapes_only() if cls.can_skip_initialising(spec) else torch.device("cpu")
        with device, torch.random.fork_rng(devices=[]):
            return cls.of(spec)

    def made_ready(self, runtime: Runtime) -> Self:
        """Move it to its device, after which its frozen weights must not change."""
        self.runtime = runtime
        self.num_trained_parameters = sum(tensor.numel() for tensor in self.trainable_parameters().values())
        return self.to(runtime.device)

    # Its weights

    def saved_parts(self) -> dict[str, nn.Module]:
        """The modules that a checkpoint holds, by the prefix of their tensors' names."""
        return {"": self}

    def weights(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for prefix, part in self.saved_parts().items():
            weights |= part.state_dict(prefix=prefix)
        return weights

    def weights_in(self, checkpoint: "Checkpoint") -> dict[str, Tensor]:
        """The checkpoint's tensors for this model. It is refused unless its settings and its tensors fit."""
        checkpoint.check_same_model(self.spec.settings)
        return checkpoint.fitting(self.weights())

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for prefix, part in self.saved_parts().items():
            part.load_state_dict({name: weights[prefix + name] for name in part.state_dict()})

    # Training

    def start_training(self, trained_on: DatasetStats) -> None:
        """Add what only training needs. `trained_on` counts the relations, which a staged method may have rewritten."""

    def trained_parts(self) -> dict[str, nn.Module]:
        """The modules that a step may change, by the prefix of their tensors' names."""
        return self.saved_parts()

    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        """By their names in a checkpoint. One that two parts share is listed once."""
        names: dict[nn.Parameter, str] = {}
        for prefix, part in self.trained_parts().items():
            for name, parameter in part.named_parameters():
                if parameter.requires_grad:
                    names.setdefault(parameter, prefix + name)
        return {name: parameter for parameter, name in names.items()}

    def training_state(self) -> dict[str, Any]:
        """What resuming needs besides the parameters and the buffers."""
        return {}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `training_state` returned."""

    def by_predicate(self) -> dict[str, Tensor]:
        """[R] figures of training by name, for the report to plot; NaN for a predicate that has none."""
        return {}

    # Predicting

    def checked_predictions(self, batch: Batch, task: Task, with_features: bool = False) -> list[Prediction]:
        """What tests and the Predictor call: `predict`, blind to the answers, with its output checked and ranked."""
        if with_features:
            raise InputError(f"features come from a relation model of two stages, and this is {self.registered_as}")
        if not task.boxes_given and any(sample.detections is not None for sample in batch.samples):
            raise InputError(f"{self.registered_as} finds its own objects in {task}, and takes no given ones")
        predictions = self.predict(without_answers(batch, task), task)
        check_prediction_list(self, predictions, batch, task, self.vocabulary)
        return self.narrowed_and_ranked(predictions)

    def narrowed_and_ranked(self, predictions: list[Prediction]) -> list[Prediction]:
        if self.narrowing is not None:
            predictions = [self.narrowing(prediction) for prediction in predictions]
        return [prediction.ranked() for prediction in predictions]

    def predict_with_each(self, batch: Batch, scorers: Sequence[Scorer]) -> Iterator[list[Prediction]]:
        """For `sgg curve`, of a model that has a scorer: the ranked predictions under each of these, from one pass."""
        raise InputError(f"a curve needs `predict_with_each`, which {self.registered_as} does not define")

    @classmethod
    def check_exportable(cls, spec: ModelSpec) -> None:
        """Refuse, by name, a part that has no place in the `onnx_graphs`."""

    def onnx_graphs(self) -> tuple[nn.Module, nn.Module] | OnnxGraphs:
        """For `sgg export --onnx`: from an image to a fixed number of objects, and from those to triplets."""
        raise NotImplementedError

    def for_names(self, names: Vocabulary) -> Self:
        """The model that predicts only these of its names, and numbers its output by them. This one does not change."""
        if names == self.vocabulary:
            return self
        narrowed = copy.copy(self)  # it shares the modules
        narrowed.narrowing = Narrowing.of(self.vocabulary, names)
        return narrowed

    def check_ready(self) -> None:
        """Raise InputError if it cannot predict."""

    def unfindable_classes(self, classes: tuple[str, ...]) -> str:
        """A sentence that names those of `classes` which it can never find, or nothing."""
        return ""

    @contextmanager
    def without_test_options(self) -> Iterator[None]:
        """Predict as the model was trained, without what it adds only for a test, such as TDE."""
        yield


MODELS: Registry[Model] = Registry("model", Model, "maskrcnn_benchmark.modeling.models")
