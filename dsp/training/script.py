"""Who speaks when in a scene, how loudly and from how far. This is what defines the caller.

The caller is the nearest voice so far. A softer voice is somebody else once the caller has been heard together with it.
One that only follows the caller takes their place, since they may have moved or handed the telephone on.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.dice import Dice, from_db
from training.recipes import Recipe

FRAME_RATE = 100
_TURNS = 14
_NO_ROOM_DB = 80
_NEVER = 1e6


@dataclass(frozen=True)
class Part:
    """One voice's part."""

    gate: Tensor  # [rows, frames]: its gain, which is zero while it is silent
    level_db: Tensor  # [rows, 1]
    directness_db: Tensor  # [rows, 1]: direct over reverberant sound


class Script:
    """Times are in seconds, and levels in dB against the first caller's."""

    def __init__(self, recipe: Recipe, dice: Dice, frames: int) -> None:
        self.dice, self.time = dice, torch.arange(frames)[None] / FRAME_RATE
        self.seconds = frames / FRAME_RATE

        far = dice.chance(recipe.far_in_a_room)
        directness = self._directness(recipe, far)
        # A caller in a room is mostly alone, so that a room never means "remove".
        self.has_other = dice.chance(recipe.other_voice * torch.where(far, 0.45, 1.0))
        self.other_is_first = self.has_other & dice.chance(0.22)
        self._plan_turns(dice.chance(recipe.unbroken_speech))

        changes = dice.chance(torch.where(self.has_other, recipe.change_of_caller, recipe.change_of_lone_caller))
        changed = self.changed = self.time >= torch.where(changes, self._moment_of_change(), _NEVER)
        self.moves = dice.chance(0.65)  # otherwise the telephone is handed to someone else
        later_db = changes * torch.where(self.moves, dice.uniform(-20, -6), dice.uniform(-18, 8))
        elsewhere = torch.where(self.moves, directness.minimum(dice.uniform(-8, 10)), self._directness(recipe, far))
        later_directness = dice.sometimes(0.75, elsewhere, directness)

        self.softest_db = later_db.clamp(max=0)
        least_direct = torch.where(changes, directness.minimum(later_directness), directness)
        self.other, gap_db, unmet = self._other(least_direct)
        least_db = torch.where(self.has_other, 1 - gap_db, -_NEVER)
        turn_gains = self._turn_gains(least_db)
        gate = (self._during(self.starts, self.ends) * turn_gains[:, :, None]).sum(dim=1)
        self.first = Part(gate * ~changed, torch.zeros_like(later_db), directness)
        self.later = Part(gate * changed, later_db, later_directness)
        self.outburst = self._outburst(recipe, least_db)

        self.other_kept = torch.ones_like(gate) if recipe.keeps_others else unmet.float()
        latest_turn = ((self.time[:, None] >= self.starts[:, :, None]).sum(dim=1) - 1).clamp(min=0)
        caller_level = turn_gains.gather(1, latest_turn) * from_db(later_db * changed)
        self.kept_level = torch.where(unmet, from_db(self.other.level_db), caller_level)

    def _during(self, starts: Tensor, ends: Tensor) -> Tensor:
        """[rows, spans, frames]."""
        return (self.time[:, None] >= starts[:, :, None]) & (self.time[:, None] < ends[:, :, None])

    def _directness(self, recipe: Recipe, far: Tensor) -> Tensor:
        in_a_room = recipe.near_in_a_room / (1 - recipe.far_in_a_room)
        near = self.dice.sometimes(in_a_room, self.dice.uniform(10, 35), _NO_ROOM_DB)
        return torch.where(far, self.dice.uniform(-8, 10), near)

    def _plan_turns(self, unbroken: Tensor) -> None:
        dice = self.dice
        lengths = dice.sometimes(0.12, dice.uniform(0.3, 1, _TURNS), dice.uniform(1, 5.5, _TURNS), _TURNS)
        pauses = dice.sometimes(0.13, dice.uniform(5, 25, _TURNS), dice.uniform(0.3, 5.5, _TURNS), _TURNS)
        pauses = pauses * ~(unbroken & dice.chance(0.9, _TURNS))
        opening = dice.sometimes(0.3, 0.0, dice.sometimes(0.15, dice.uniform(1, 8), dice.uniform(0.05, 1.1)))
        opening = dice.sometimes(0.03, dice.uniform(0.5, 1.5) * self.seconds, opening)  # nobody speaks for long
        opening = torch.where(self.other_is_first, dice.uniform(1, 9), opening)
        # One turn must be enough to tell a caller from a shout.
        lengths[:, :1] = torch.where(self.has_other, lengths[:, :1].clamp(min=1.6), lengths[:, :1])
        self.ends = opening + (lengths + pauses).cumsum(dim=1) - pauses
        self.starts = self.ends - lengths

    def _turn_gains(self, least_db: Tensor) -> Tensor:
        dice = self.dice
        db = dice.sometimes(0.12, dice.uniform(-13, -4, _TURNS), dice.normal(0, 1.5, _TURNS), _TURNS)
        db[:, 0] = 0
        return from_db(db.maximum(least_db))

    def _in_turn(self, turn: Tensor, margin: float) -> Tensor:
        """A moment of `turn`, if possible `margin` before its end."""
        start = self.starts.gather(1, turn)
        return self.dice.uniform(start, start.maximum(self.ends.gather(1, turn) - margin))

    def _moment_of_change(self) -> Tensor:
        turn = self.dice.sometimes(0.7, 1, self.dice.index(1, 3))
        return self.dice.sometimes(0.25, self._in_turn(turn, 0), self.starts.gather(1, turn))

    def _other(self, caller_directness: Tensor) -> tuple[Part, Tensor, Tensor]:
        """The other voice, how far it is under the caller at their softest, and the frames before the two meet.

        Until then it cannot be told from a caller across the room.
        """
        dice = self.dice
        close_by = dice.chance(0.08)
        directness = torch.where(close_by, dice.uniform(8, 25), dice.uniform(-9, 9)).minimum(caller_directness - 3)
        gap_db = dice.uniform(torch.where(close_by | (caller_directness < 10), 9.0, 3.0), 22)

        start = self._in_turn(dice.sometimes(0.7, 0, dice.index(1, 3)), margin=1.2)
        in_a_pause, second_turn = dice.chance(0.08), self.starts[:, 1:2]
        start = torch.where(in_a_pause, dice.uniform(self.ends[:, :1], second_turn), start)
        start = torch.where(self.other_is_first, dice.uniform(-1, 0.8), start)
        meet = torch.where(self.other_is_first, self.starts[:, :1], torch.where(in_a_pause, second_turn, start))
        lengths = dice.uniform(2, 9, _TURNS)
        lengths[:, :1] += meet - start
        pauses = dice.uniform(0.3, 5, _TURNS) * dice.chance(0.35)
        ends = start + (lengths + pauses).cumsum(dim=1) - pauses
        gate = self._during(ends - lengths, ends).any(dim=1) & self.has_other
        return Part(gate.float(), self.softest_db - gap_db, directness), gap_db, gate & (self.time < meet)

    def _outburst(self, recipe: Recipe, least_db: Tensor) -> Tensor:
        """The gain [rows, frames] of a laugh, a sung note or a shout, which is kept but must not become the caller."""
        dice = self.dice
        kind = dice.uniform(0, 1)
        soft = kind >= 1 - recipe.soft_outburst
        shouted = kind < 0.4 * recipe.outburst
        db = torch.where(shouted, dice.uniform(8, 32), dice.uniform(-6, 8))
        db = torch.where(soft, dice.uniform(-16, -2).maximum(least_db), db)
        length = torch.where(shouted, dice.uniform(0.25, 1.3), dice.uniform(0.5, 4))
        start = self.starts.gather(1, dice.sometimes(0.15, 0, dice.index(1, 3))) - length - dice.uniform(0, 2)
        after_the_first_word = start > self.starts[:, :1]
        happens = (soft | (kind < recipe.outburst)) & (after_the_first_word | ~self.other_is_first)
        return self._during(start, start + length)[:, 0] * from_db(db) * happens
