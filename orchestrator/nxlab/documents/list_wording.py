"""The cells of lists of jobs and of series, the same in the terminal and on pages."""

from collections.abc import Callable, Sequence

from nxlab.documents import wording
from nxlab.documents.jobs import JobSummary, ListedJob

_COMMIT_CHARS = 8


def latency(job: ListedJob) -> str:
    return _span([one["latency_ms"] for one in job["figures"]], wording.ms)


def cycles(job: ListedJob) -> str:
    return _span([one["cycles"] for one in job["figures"] if one["cycles"] is not None], "{:,.0f}".format)


def _span(values: Sequence[float], spelt: Callable[[float], str]) -> str:
    """Over several devices, the least and the most."""
    return " – ".join(dict.fromkeys(map(spelt, (min(values), max(values))))) if values else ""


def commit(job: JobSummary) -> str:
    """A + marks changes that were not committed."""
    labels = job["labels"]
    dirty = "commit" in labels and labels.get("dirty", "").lower() not in ("", "no", "false", "0")
    return labels.get("commit", "")[:_COMMIT_CHARS] + "+" * dirty


def variants(listed: Sequence[str]) -> list[str]:
    """Each series' variant without the settings that all of them share, which tell none apart."""
    parts = [variant.split() for variant in listed]
    shared = set.intersection(*map(set, parts)) if parts else set()
    return [" ".join(word for word in words if "=" not in word or word not in shared) for words in parts]
