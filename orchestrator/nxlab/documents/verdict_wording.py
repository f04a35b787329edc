"""A comparison that has no answer yet, in words."""

from nxlab.documents.jobs import Outlook
from nxlab.documents.wording import count


def undecided(low: float, high: float, outlook: Outlook | None) -> str:
    """What the interval for B over A rules out, and what an answer would take."""
    slower = f"at most {100 * (high - 1):.1f} % slower" if high > 1 else "not slower"
    faster = f"at most {100 * (1 - low):.1f} % faster" if low < 1 else "not faster"
    known = f"B is {slower}, and {faster}"
    if outlook is None:
        return f"{known}; the change is too near the least effect to foretell an answer"
    wait = f", {_duration(outlook['more_s'])} more" if outlook["more_s"] else ""
    return f"{known}; an answer would take about {outlook['launches']:,} launches a side{wait}"


def _duration(seconds: float) -> str:
    for unit, name in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * unit:
            return count(round(seconds / unit), name)
    return count(max(1, round(seconds)), "second")
