"""Side tasks that only training sets. The cues to who the caller is are slow to emerge unless they are asked for."""

from torch import Tensor, nn
from torch.nn import functional

from training.network.model import HIDDEN, Output
from training.scenes.batches import Batch


class Hints(nn.Module):
    """The lower layer must tell what it hears now, and the trunk how that compares with what it heard before."""

    def __init__(self) -> None:
        super().__init__()
        self.now, self.so_far = nn.Linear(HIDDEN, 2), nn.Linear(HIDDEN, 2)

    def forward(self, output: Output, batch: Batch) -> Tensor:
        """The error."""
        stranger, directness = self.now(output.lower).unbind(dim=-1)
        met_stranger, level = self.so_far(output.trunk).unbind(dim=-1)
        truth = batch.clues
        chance_error = functional.binary_cross_entropy_with_logits
        distance = (directness - truth.directness).abs() + (level - truth.level).abs() * truth.first_caller
        return (
            chance_error(stranger, truth.stranger)
            + chance_error(met_stranger, truth.met_stranger) / 2
            + 2 * (distance * truth.voice).mean()
        )
