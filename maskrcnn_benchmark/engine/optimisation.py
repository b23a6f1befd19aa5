"""The optimiser and its learning rate. The rate follows from the config and the step, so a changed config applies."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from maskrcnn_benchmark.config.settings import OptimiserSettings, ScheduleSettings
from maskrcnn_benchmark.modeling.models.base import Model


@dataclass
class Plateau:
    """The state of the schedule that lowers the learning rate when validation stops improving."""

    best: float = -math.inf
    failures: int = 0  # validations in a row without a gain
    cooldown: int = 0  # validations left that do not count as failures
    drops: int = 0  # how often the rate has been lowered


class Schedule:
    """The factor on the learning rate at each step, exactly as Scene-Graph-Benchmark's two scripts apply it."""

    def __init__(self, settings: ScheduleSettings):
        self.settings = settings
        self.advances_first = settings.advances_first
        # Their scheduler takes a step as it is built, with a validation result of 0.
        self.plateau = Plateau(best=0.0, cooldown=max(0, settings.cooldown - 1))

    def factor(self, step: int) -> float:
        """The factor for the update that follows `step` finished ones."""
        position = step
        if self.settings.needs_validation:
            position = max(step, 1)
        elif self.advances_first and self.settings.type == "WarmupMultiStepLR":
            position = step + 1
        return self._warm_up(position) * self._decay(position)

    def state_dict(self) -> dict[str, Any]:
        return {"plateau": asdict(self.plateau), "advances_first": self.advances_first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau = Plateau(**state["plateau"])
        self.advances_first = state["advances_first"]

    def observe(self, metric: float) -> None:
        """Take a periodic validation's result."""
        plateau, settings = self.plateau, self.settings
        if not settings.needs_validation:
            return
        if metric > plateau.best + settings.threshold:
            plateau.best = metric
            plateau.failures = 0
        else:
            plateau.failures += 1
        if plateau.cooldown > 0:
            plateau.cooldown -= 1
            plateau.failures = 0
        if plateau.failures >= settings.patience:
            plateau.drops += 1
            plateau.failures = 0
            plateau.cooldown = settings.cooldown

    def is_over(self, step: int) -> bool:
        if self.settings.needs_validation and self.plateau.drops >= self.settings.max_drops:
            return True
        return step >= self.settings.max_steps

    def _warm_up(self, step: int) -> float:
        settings = self.settings
        if step >= settings.warmup_steps:
            return 1.0
        done = step / settings.warmup_steps if settings.warmup_method == "linear" else 0
        return settings.warmup_factor * (1 - done) + done

    def _decay(self, step: int) -> float:
        settings = self.settings
        if settings.needs_validation:
            return settings.drop_factor**self.plateau.drops
        if settings.type == "WarmupMultiStepLR":
            passed = [milestone for milestone in settings.milestones if step >= milestone]
            return settings.gamma ** len(passed)
        start = max(settings.cosine_start, settings.warmup_steps)
        cosine = (1 + math.cos(math.pi * max(0, step - start) / max(1, settings.max_steps - start))) / 2
        return cosine + (1 - cosine) * settings.cosine_final_factor


class Optimiser:
    """Loss scaling, clipping and the update."""

    def __init__(self, settings: OptimiserSettings, model: Model):
        self.base_rate = settings.rate
        self.max_norm = settings.max_norm
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=model.runtime.dtype == torch.float16)

        groups: list[dict[str, Any]] = [
            {"params": list(group.parameters), "factor": group.rate_factor, "weight_decay": group.weight_decay}
            for group in model.parameter_groups()
        ]
        grouped = {parameter for group in groups for parameter in group["params"]}
        self.parameters = {name: each for name, each in model.trainable_parameters().items() if each in grouped}
        for parameter in set(model.trainable_parameters().values()) - grouped:
            parameter.requires_grad_(False)
        groups = groups or [{"params": [], "factor": 1}]  # torch refuses an empty list of groups

        self.optimiser: torch.optim.Optimizer
        if settings.name == "AdamW":
            betas = (settings.momentum, 0.999)
            self.optimiser = torch.optim.AdamW(groups, betas=betas, eps=settings.adam_eps, fused=True)
        else:
            self.optimiser = torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
            if settings.momentum > 0:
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
