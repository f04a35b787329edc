"""A CI system that cancels a step ends the work that the step started."""

import os
import re
import signal
import subprocess

import pytest

from nxlab.home import bundled
from nxlab.jobs.submit.submission import Submissions
from nxlab.server.coordinator import nightly
from support.lab import NXLAB
from support.played import write_workload
from support.virtual import wait_until, write_apk


def start(team, *arguments):
    environment = {**os.environ, "NXLAB_URL": team.url, "NXLAB_TOKEN": team.tokens["ann"]}
    return subprocess.Popen(
        [*NXLAB, *map(str, arguments)], env=environment, stderr=subprocess.PIPE, text=True
    )


def states(team):
    return [job["state"] for job in team.ann.jobs()["jobs"]]


def bisect(team):
    folder = team.folder / "checkout"
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for cost_ms in (10, 20):
        write_workload(folder / "net", cost_ms)
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", f"costs {cost_ms}"]):
            subprocess.run([*git, *words], check=True)
    return ["bisect", folder / "net", "--good", "HEAD~", "--bad", "HEAD"]


def sweep(team):
    team.boss.add_runner(write_apk(team.folder / "one.apk"), name="one")
    return ["sweep", team.workload(), "--vary", "runner=one"]


COMMANDS = {
    "submit": lambda team: ["submit", team.workload()],
    "compare": lambda team: ["compare", team.workload(), team.workload(20)],
    "sweep": sweep,
    "bisect": bisect,
}


@pytest.mark.parametrize("command", COMMANDS)
def test_sigterm_cancels_the_job_even_before_the_lab_has_answered(team, command, monkeypatch):
    submit = Submissions.submit_as

    def interrupted(*arguments):
        monkeypatch.undo()
        process.send_signal(signal.SIGTERM)
        return submit(*arguments)

    monkeypatch.setattr(Submissions, "submit_as", interrupted)
    with start(team, *COMMANDS[command](team)) as process:
        said = process.communicate(timeout=120)[1]
    assert (process.returncode, states(team)) == (130, ["cancelled"]), said


def test_sigterm_cancels_the_commands_own_night_and_no_other(team):
    team.add_suite(team.ann)
    other = team.bob.run_suite("nightly")
    with start(team, "suite", "run", "nightly") as process:
        wait_until(lambda: nightly.run_nights(team.lab.nights) or len(states(team)) == 2)
        process.terminate()
        process.communicate(timeout=120)
    team.bench.drain()
    assert (process.returncode, sorted(states(team))) == (130, ["cancelled", "passed"])
    assert team.bob.night(other["id"])["state"] == "passed"


def test_the_recipe_puts_nxlab_in_the_shells_place():
    recipe = (bundled("examples").parent / "docs/guides/pull-requests.md").read_text()
    starts = re.findall(r"run: >\n\s+(\S+ \S+)", recipe)
    assert starts and set(starts) == {"exec nxlab"}
