"""Jobs that are about their scores, so with as little timing as can be."""

BRIEF = {"launches": 1, "repeat": 1, "warmup": 1, "capture": False}
BRIEF_FLAGS = ["--launches", 1, "--repeat", 1, "--warmup", 1, "--no-capture"]


def scores_of(result, key="value"):
    return {(one["output"], one["name"], one["against"]): one[key] for one in result["quality"]["scores"]}
