"""Who gets the free devices."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

USAGE_HALF_LIFE_S = 3600


@dataclass(frozen=True)
class Waiting:
    run_id: int
    devices: Sequence[str]  # the free ones that it may take


@dataclass(frozen=True)
class Lane:
    """The first waiting runs of one target, user and priority, oldest first."""

    key: str
    user: str
    priority: int
    served_at: float
    runs: Sequence[Waiting]


@dataclass(frozen=True)
class Assignment:
    lane: str
    run_id: int
    device_id: str


def decayed(device_s: float, age_s: float) -> float:
    return float(device_s * 0.5 ** (max(age_s, 0) / USAGE_HALF_LIFE_S))


def assign(
    lanes: Sequence[Lane], held: Mapping[str, int], used_s: Mapping[str, float], now: float, ageing_s: float
) -> list[Assignment]:
    """Serves the highest priority, then the user holding fewest devices, then the one who lately used least.

    A lane gains one priority for each `ageing_s` that it goes unserved. Counting from its last turn, not from
    submission, keeps an old backlog from shutting out a newcomer.
    """
    holding = Counter(held)
    contest = Counter(device for lane in lanes if lane.runs for device in lane.runs[0].devices)
    taken: set[str] = set()
    assignments = []

    def rank(lane: Lane, position: int, served_at: float) -> tuple[int, int, float, int]:
        priority = lane.priority + int(max(now - served_at, 0) // ageing_s)
        return -priority, holding[lane.user], used_s.get(lane.user, 0.0), lane.runs[position].run_id

    heap = [
        (rank(lane, 0, lane.served_at), n, 0, lane.served_at) for n, lane in enumerate(lanes) if lane.runs
    ]
    heapq.heapify(heap)
    while heap:
        queued_rank, n, position, served_at = heapq.heappop(heap)
        lane = lanes[n]
        if queued_rank == rank(lane, position, served_at):  # else its user was served since: rank it anew
            run = lane.runs[position]
            if free := [device for device in run.devices if device not in taken]:
                device = min(free, key=contest.__getitem__)  # leave contested devices to choosier runs
                taken.add(device)
                holding[lane.user] += 1
                served_at = now
                assignments.append(Assignment(lane.key, run.run_id, device))
            position += 1
        if position < len(lane.runs):
            heapq.heappush(heap, (rank(lane, position, served_at), n, position, served_at))
    return assignments


def eligible(free: Sequence[str], working: Sequence[str], avoid: Sequence[str]) -> Sequence[str]:
    """A retry returns to a device that failed it only when no other match is idle or busy."""
    if not avoid or all(device in avoid for device in working):
        return free
    return [device for device in free if device not in avoid]
