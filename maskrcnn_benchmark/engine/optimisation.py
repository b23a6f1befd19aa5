"""The optimiser and its learning rate. The rate follows from the config and the step, so a changed config applies."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.modeling.objectives import Objective
from maskrcnn_benchmark.structures.annotations import Task


@dataclass
class Plateau:
    """The state of the schedule that lowers the learning rate when validation stops improving."""

    best: float = -math.inf
    failures: int = 0  # validations in a row without a gain
    cooldown: int = 0  # validations left that do not count as failures
    drops: int = 0  # how often the rate has been lowered


class Schedule:
    """The factor on the learning rate at each step, exactly as Scene-Graph-Benchmark's two scripts apply it."""

    def __init__(self, solver: CfgNode, advances_first: bool = False):
        """`solver` is the config's SOLVER section. Detector training `advances_first`, and updates afterwards."""
        self.solver = solver
        self.advances_first = advances_first
        self.needs_validation = solver.SCHEDULE.TYPE == "WarmupReduceLROnPlateau"
        # Their scheduler takes a step as it is built, with a validation result of 0.
        self.plateau = Plateau(best=0.0, cooldown=max(0, solver.SCHEDULE.COOLDOWN - 1))

    def factor(self, step: int) -> float:
        """The factor for the update that follows `step` finished ones."""
        position = step
        if self.needs_validation:
            position = max(step, 1)
        elif self.advances_first and self.solver.SCHEDULE.TYPE == "WarmupMultiStepLR":
            position = step + 1
        return self._warm_up(position) * self._decay(position)

    def state_dict(self) -> dict[str, Any]:
        return {"plateau": asdict(self.plateau), "advances_first": self.advances_first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau = Plateau(**state["plateau"])
        self.advances_first = state["advances_first"]

    def observe(self, metric: float) -> None:
        """Take a periodic validation's result."""
        if not self.needs_validation:
            return
        plateau, settings = self.plateau, self.solver.SCHEDULE
        if metric > plateau.best + settings.THRESHOLD:
            plateau.best = metric
            plateau.failures = 0
        else:
            plateau.failures += 1
        if plateau.cooldown > 0:
            plateau.cooldown -= 1
            plateau.failures = 0
        if plateau.failures >= settings.PATIENCE:
            plateau.drops += 1
            plateau.failures = 0
            plateau.cooldown = settings.COOLDOWN

    def is_over(self, step: int) -> bool:
        if self.needs_validation and self.plateau.drops >= self.solver.SCHEDULE.MAX_DECAY_STEP:
            return True
        return step >= self.solver.MAX_ITER

    def _warm_up(self, step: int) -> float:
        solver = self.solver
        if step >= solver.WARMUP_ITERS:
            return 1.0
        done = step / solver.WARMUP_ITERS if solver.WARMUP_METHOD == "linear" else 0
        return solver.WARMUP_FACTOR * (1 - done) + done

    def _decay(self, step: int) -> float:
        solver, settings = self.solver, self.solver.SCHEDULE
        if self.needs_validation:
            return settings.FACTOR**self.plateau.drops
        if settings.TYPE == "WarmupMultiStepLR":
            passed = [milestone for milestone in solver.STEPS if step >= milestone]
            return solver.GAMMA ** len(passed)
        start = max(settings.COSINE_START, solver.WARMUP_ITERS)
        cosine = (1 + math.cos(math.pi * max(0, step - start) / max(1, solver.MAX_ITER - start))) / 2
        return cosine + (1 - cosine) * settings.COSINE_FINAL_FACTOR


class Optimiser:
    """Loss scaling, clipping and the update."""

    def __init__(self, solver: CfgNode, objective: Objective, runtime: Runtime):
        self.base_rate = solver.BASE_LR * solver.IMS_PER_BATCH
        trains_detector = objective.model.spec.task is Task.DETECTION
        self.max_norm = 0 if trains_detector else solver.GRAD_NORM_CLIP  # Scene-Graph-Benchmark never clips a detector
        self.parameters = objective.trainable_parameters()
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)

        groups = self._parameter_groups(solver, objective)
        self.optimiser: torch.optim.Optimizer
        if solver.OPTIMIZER == "AdamW":
            self.optimiser = torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), eps=solver.ADAM_EPS, fused=True)
        else:
            self.optimiser = torch.optim.SGD(groups, momentum=solver.MOMENTUM, fused=True)
            if solver.MOMENTUM > 0:
                # The fused kernel leaves these uninitialised if float16 overflows on the first step, as is usual.
                for parameter in self.parameters.values():
                    self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def backward(self, loss: Tensor) -> Tensor:
        """Leave clipped gradients, and return their norm before clipping."""
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if self.max_norm > 0:
            torch.nn.utils.clip_grads_with_norm_(self.parameters.values(), self.max_norm, norm, foreach=True)
        return norm

    def step(self, rate_factor: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = self.base_rate * rate_factor * group["factor"]
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()  # frees their memory for the next forward pass

    def skip(self) -> None:
        """Drop the gradients, and keep the loss scale: it is not the cause if the forward pass overflows."""
        self.optimiser.zero_grad()
        if self.scaler.is_enabled():
            self.scaler.update(self.scaler.get_scale())

    def state_dict(self) -> dict[str, Any]:
        """The moments by parameter name, without the settings: those come from the config."""
        moments = {name: dict(self.optimiser.state.get(parameter, {})) for name, parameter in self.parameters.items()}
        return {"moments": moments, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, parameter in self.parameters.items():
            if moments := state["moments"][name]:
                self.optimiser.state[parameter] = {
                    key: tensor.to(parameter.device, copy=True) for key, tensor in moments.items()
                }
        if state["scaler"] and self.scaler.is_enabled():
            self.scaler.load_state_dict(state["scaler"])

    def _parameter_groups(self, solver: CfgNode, objective: Objective) -> list[dict[str, Any]]:
        """One group for each pair of a factor on the learning rate and a weight decay."""
        members = defaultdict(list)
        for name, parameter in self.parameters.items():
            is_bias = "bias" in name
            factor = (solver.BIAS_LR_FACTOR if is_bias else 1) * objective.lr_factor(name)
            decay = solver.WEIGHT_DECAY_BIAS if is_bias else solver.WEIGHT_DECAY
            members[factor, decay].append(parameter)
        if not members:  # torch refuses an empty list of groups
            return [{"params": [], "factor": 1}]
        return [
            {"params": parameters, "factor": factor, "weight_decay": decay}
            for (factor, decay), parameters in members.items()
        ]
