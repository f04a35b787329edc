"""What a phone's launches and nights do to a time: simulated, or replayed from real launches."""

import json
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from nxlab.errors import InputError

Launch = Callable[[], float]  # gives successive launches' factors

SHAPES = ("gaussian", "heavy-tailed", "skewed", "bimodal", "drifting")
WANDER_CORRELATION = 0.95
SLOW_NIGHT = 1.08
SLOW_NIGHT_SHARE = 0.05
SPELL_NIGHTS = 2
MEAN_STRETCH_LAUNCHES = 10
MIN_SESSION_LAUNCHES = 5


def noise(shape: str, deviation: float, rng: random.Random) -> Launch:
    """Every shape's logarithm has mean 0 and the given standard deviation."""
    wander = rng.gauss(0, 1)

    def drifting() -> float:
        nonlocal wander
        wander = WANDER_CORRELATION * wander + math.sqrt(1 - WANDER_CORRELATION**2) * rng.gauss(0, 1)
        return math.sqrt(0.5) * (wander + rng.gauss(0, 1))

    draw: dict[str, Callable[[], float]] = {
        "gaussian": lambda: rng.gauss(0, 1),
        "heavy-tailed": lambda: rng.gauss(0, 1) / math.sqrt(rng.gammavariate(1.5, 2)),  # Student's t, 3
        "skewed": lambda: rng.expovariate(1) - 1,
        "bimodal": lambda: 0.96 * ((rng.random() < 0.3) - 0.3) / math.sqrt(0.21) + 0.28 * rng.gauss(0, 1),
        "drifting": drifting,
    }
    return lambda: math.exp(deviation * draw[shape]())


@dataclass(frozen=True)
class Noise:
    """Of one phone. `sessions` take the place of `shape`, and are scaled to `deviation`."""

    shape: str = "gaussian"
    deviation: float = 0.02  # between launches
    sessions: tuple[tuple[float, ...], ...] = ()  # logarithms with mean 0, and a deviation of 1 over all
    night_shape: str = "gaussian"
    night_deviation: float = 0.0  # shared by all that a phone launches in one night, reruns included
    slow_nights: float = 0.0  # the share of nights that are SLOW_NIGHT times as slow
    spell_nights: float | None = None  # their mean length in a row; None if they are independent

    def levels(self, rng: random.Random) -> Iterator[tuple[float, bool]]:
        """Gives one phone's factor on each night, and whether that is a slow night."""
        share = self.slow_nights
        stays = share if self.spell_nights is None else 1 - 1 / self.spell_nights
        is_slow = rng.random() < share
        while True:
            level = noise(self.night_shape, self.night_deviation, rng)()
            yield level * (SLOW_NIGHT if is_slow else 1), is_slow
            is_slow = rng.random() < (stays if is_slow else share * (1 - stays) / (1 - share))

    def launches(self, rng: random.Random, level: float = 1.0) -> Launch:
        """Gives the launches of one workload on one phone's night."""
        launch = self._replay(rng) if self.sessions else noise(self.shape, self.deviation, rng)
        return lambda: level * launch()

    def night(self, rng: random.Random) -> Launch:
        return self.launches(rng, next(self.levels(rng))[0])

    def _replay(self, rng: random.Random) -> Launch:
        """Stretches of one session, in launch order: a stationary bootstrap, which keeps its drift."""
        session = rng.choice(self.sessions)
        at = rng.randrange(len(session))

        def launch() -> float:
            nonlocal at
            at = rng.randrange(len(session)) if rng.random() < 1 / MEAN_STRETCH_LAUNCHES else at + 1
            return math.exp(self.deviation * session[at % len(session)])

        return launch


def recorded(path: Path) -> Noise:
    """From {"sessions": {NAME: [time, ...]}}. Sessions may have run different code, so each is centred."""
    try:
        logs = [list(map(math.log, times)) for times in json.loads(path.read_bytes())["sessions"].values()]
        if not all(math.isfinite(value) for session in logs for value in session):
            raise ValueError("a time is not finite")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it has no key {error}" if isinstance(error, KeyError) else error
        layout = '{"sessions": {"NAME": [time, ...]}}'
        raise InputError(
            f"{path} must be JSON like {layout}, with finite times above zero: {cause}."
        ) from error
    sessions = [
        [value - mean for value in session]
        for session in logs
        if len(session) >= MIN_SESSION_LAUNCHES
        for mean in [fmean(session)]
    ]
    if not sessions:
        raise InputError(
            f"{path} has no session of {MIN_SESSION_LAUNCHES} launches or more. Record a longer one."
        )
    deviation = math.sqrt(fmean(value**2 for session in sessions for value in session))
    scaled = tuple(tuple(value / (deviation or 1) for value in session) for session in sessions)
    return Noise(deviation=deviation, sessions=scaled)
