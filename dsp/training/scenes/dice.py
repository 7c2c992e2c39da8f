"""Random draws for a batch of scenes."""

import math

import torch
from torch import Tensor


class Dice:
    """Each draw is [rows, count]."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def uniform(self, low: float | Tensor, high: float | Tensor, count: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.rows, count)

    def normal(self, mean: float, spread: float | Tensor, count: int = 1) -> Tensor:
        return mean + spread * torch.randn(self.rows, count)

    def chance(self, probability: float | Tensor, count: int = 1) -> Tensor:
        return torch.rand(self.rows, count) < probability

    def index(self, low: int, high: int) -> Tensor:
        return torch.randint(low, high, (self.rows, 1))

    def sometimes(
        self, probability: float | Tensor, rare: float | Tensor, usual: float | Tensor, count: int = 1
    ) -> Tensor:
        return torch.where(self.chance(probability, count), rare, usual)


def from_db(db: Tensor) -> Tensor:
    return (db * (math.log(10) / 20)).exp()
