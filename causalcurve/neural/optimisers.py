"""Updates of a flat tensor of parameters. They read nothing from the host, so a CUDA graph can replay them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# Takes the gradient, and the share of the full learning rate that the schedule allows.
Update = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Adam:
    rate: float
    memory: float = 0.999  # of the squared gradient
    decay: float = 0

    def start(self, values: Tensor) -> Update:
        first, second, count = torch.zeros_like(values), torch.zeros_like(values), values.new_zeros(())

        def update(gradient: Tensor, share: Tensor) -> None:
            if self.decay:
                gradient = gradient.add(values, alpha=self.decay)
            count.add_(1)
            first.lerp_(gradient, 0.1)
            second.lerp_(gradient.square(), 1 - self.memory)
            sd = (second / (1 - self.memory**count)).sqrt_().add_(1e-8)
            values.addcdiv_(first * (share / (1 - 0.9**count)), sd, value=-self.rate)

        return update


@dataclass(frozen=True)
class Nesterov:
    rate: float
    momentum: float
    decay: float

    def start(self, values: Tensor) -> Update:
        velocity = torch.zeros_like(values)

        def update(gradient: Tensor, share: Tensor) -> None:
            gradient = gradient.add(values, alpha=self.decay)
            velocity.mul_(self.momentum).add_(gradient)
            values.addcmul_(gradient.add_(velocity, alpha=self.momentum), share, value=-self.rate)

        return update
