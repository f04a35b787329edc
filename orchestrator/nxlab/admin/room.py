"""Chooses what gc removes to bring a lab under its limit on size."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

# Where the limit cannot be met, what could go is kept while it adds no more than this to what must stay.
_SHARE_WORTH_KEEPING = 0.1


@dataclass(frozen=True, eq=False)
class Holding:
    """Something that is kept or removed whole: a cached export, a job, or a family of jobs."""

    own_bytes: int
    blobs: Collection[str] = ()  # others may need these too


class _Ledger:
    def __init__(self, blob_bytes: Mapping[str, int]) -> None:
        self._blob_bytes = blob_bytes
        self._users: Counter[str] = Counter()
        self.bytes = 0

    def keep(self, one: Holding) -> None:
        self.bytes += self._alone(one)
        self._users.update(one.blobs)

    def remove(self, one: Holding) -> None:
        self._users.subtract(one.blobs)
        self.bytes -= self._alone(one)

    def _alone(self, one: Holding) -> int:
        return one.own_bytes + sum(
            self._blob_bytes.get(blob, 0) for blob in one.blobs if not self._users[blob]
        )


def choose(
    staying: Sequence[Holding], in_turn: Sequence[Holding], blob_bytes: Mapping[str, int], limit: float
) -> tuple[set[Holding], int]:
    """Returns those to remove, and the bytes that are then left. None is removed that could be kept."""
    ledger = _Ledger(blob_bytes)
    for one in staying:
        ledger.keep(one)
    if ledger.bytes > limit:
        limit = ledger.bytes * (1 + _SHARE_WORTH_KEEPING)
    for one in in_turn:
        ledger.keep(one)
    taken = []
    for one in in_turn:
        if ledger.bytes > limit:
            ledger.remove(one)
            taken.append(one)
    # A large one may have made room for many that went before it.
    removed = set()
    for one in reversed(taken):
        ledger.keep(one)
        if ledger.bytes > limit:
            ledger.remove(one)
            removed.add(one)
    return removed, ledger.bytes
