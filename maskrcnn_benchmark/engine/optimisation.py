"""The optimiser and its learning rate. The rate follows from the config and the step, so a changed config applies."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.engine.runtime import Runtime
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.structures.annotations import Task


@dataclass
class Plateau:
    best: float = -math.inf
    failures: int = 0
    cooldown: int = 0
    drops: int = 0


class Schedule:
    def __init__(self, solver: CfgNode):
        self.solver, self.settings = solver, solver.SCHEDULE
        self.needs_validation = self.settings.TYPE == "WarmupReduceLROnPlateau"
        self.plateau = Plateau()

    def factor(self, step: int) -> float:
        """For the update that follows `step` finished ones."""
        solver, settings = self.solver, self.settings
        warm_up = 1.0
        if step < solver.WARMUP_ITERS:
            done = step / solver.WARMUP_ITERS if solver.WARMUP_METHOD == "linear" else 0
            warm_up = solver.WARMUP_FACTOR * (1 - done) + done
        if self.needs_validation:
            return warm_up * settings.FACTOR**self.plateau.drops
        if settings.TYPE == "WarmupMultiStepLR":
            return warm_up * solver.GAMMA ** sum(step >= milestone for milestone in solver.STEPS)
        start = max(settings.COSINE_START, solver.WARMUP_ITERS)
        left = (1 + math.cos(math.pi * max(0, step - start) / max(1, solver.MAX_ITER - start))) / 2
        return warm_up * (left + (1 - left) * settings.COSINE_FINAL_FACTOR)

    def observe(self, score: float) -> None:
        """Take a periodic validation's result."""
        plateau, settings = self.plateau, self.settings
        if not self.needs_validation:
            return
        if score > plateau.best + settings.THRESHOLD:
            plateau.best, plateau.failures = score, 0
        else:
            plateau.failures += 1
        if plateau.cooldown:
            plateau.cooldown, plateau.failures = plateau.cooldown - 1, 0
        if plateau.failures >= settings.PATIENCE:
            plateau.drops, plateau.failures, plateau.cooldown = plateau.drops + 1, 0, settings.COOLDOWN

    def is_over(self, step: int) -> bool:
        exhausted = self.needs_validation and self.plateau.drops >= self.settings.MAX_DECAY_STEP
        return exhausted or step >= self.solver.MAX_ITER


class Optimiser:
    """Loss scaling, clipping and the update."""

    def __init__(self, solver: CfgNode, system: System, runtime: Runtime):
        trains_relations = system.task is not Task.DETECTION
        self.base_rate = solver.BASE_LR * (solver.IMS_PER_BATCH if trains_relations else 1)
        self.max_norm = solver.GRAD_NORM_CLIP if trains_relations else 0
        self.parameters = {name: each for name, each in system.named_parameters() if each.requires_grad}
        groups = defaultdict(list)
        for name, parameter in self.parameters.items():
            factor, decay = (
                (solver.BIAS_LR_FACTOR, solver.WEIGHT_DECAY_BIAS) if "bias" in name else (1, solver.WEIGHT_DECAY)
            )
            groups[factor * system.lr_factor(name), decay].append(parameter)
        settings = [{"params": own, "factor": factor, "weight_decay": decay} for (factor, decay), own in groups.items()]
        settings = settings or [{"params": [], "factor": 1}]
        self.optimiser: torch.optim.Optimizer
        if solver.OPTIMIZER == "AdamW":
            self.optimiser = torch.optim.AdamW(settings, betas=(solver.MOMENTUM, 0.999), fused=True)
        else:
            self.optimiser = torch.optim.SGD(settings, momentum=solver.MOMENTUM, fused=True)
            # The fused kernel leaves them uninitialised if float16 overflows on the first step, as it usually does.
            for parameter in self.parameters.values() if solver.MOMENTUM else ():
                self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)

    def backward(self, loss: Tensor) -> Tensor:
        """Leave clipped gradients, and return their norm before clipping."""
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if self.max_norm:
            torch.nn.utils.clip_grads_with_norm_(self.parameters.values(), self.max_norm, norm, foreach=True)
        return norm

    def step(self, factor: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = self.base_rate * factor * group["factor"]
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        """By parameter name, without the settings: those come from the config."""
        moments = {name: dict(self.optimiser.state.get(parameter, {})) for name, parameter in self.parameters.items()}
        return {"moments": moments, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, parameter in self.parameters.items():
            if moments := state["moments"][name]:
                self.optimiser.state[parameter] = {
                    key: each.to(parameter.device, copy=True) for key, each in moments.items()
                }
        if state["scaler"] and self.scaler.is_enabled():
            self.scaler.load_state_dict(state["scaler"])
