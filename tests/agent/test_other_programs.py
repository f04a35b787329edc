"""The agent knows no program, so it runs one that it has never heard of."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import nxlab_agent
from agent.rig import EMPTY, batch_of, error_of, verdict
from nxlab.runtimes.scenario.runtime import APP, HOST_BUILD, SCENARIO_RUNNER
from nxlab_agent.android import script
from nxlab_agent.contract import OUTPUTS, App, Command, File, Folder, Launch, Payload, Runner
from nxlab_agent.errors import Fault, LabError
from nxlab_agent.host import tools
from nxlab_agent.host.driver import HostDriver

# It takes an input, a folder and any more words, which it writes down. The word "refuse" makes it fail.
ECHO = """#!{shell}
input=$1 folder=$2
shift 2
[ "$1" != refuse ] || {{ echo "noise"; echo "ALAS no backend"; exit 32; }}
[ ! -L "$input" ] || exit 9
cat "$input" >"$folder/outputs/deep/copy.bin"
for word; do printf '<%s>' "$word"; done >"$folder/words.txt"
"""
WORDS = ("two  words", "", "a,b", "*", "it's", '"$folder"', "$(exit 3)`exit 4`", "back\\slash", "-x", "é;&")
INPUT = "in $HOME/it's, *.bin"


@dataclass(frozen=True)
class Echo:
    title = "Echo"
    error_mark = "ALAS "
    service = None

    def judge_exit(self, ended):
        return LabError(Fault.INPUT, f"echo-{ended.code}", ended.cause) if ended.code else None


def launches(folder):
    (folder / "input").write_text("content")
    payload = Payload({INPUT: File.of(folder / "input")}, ("deep/copy.bin",))

    def launch(name, *words):
        arguments = ((Folder.PAYLOAD, f"/{INPUT}"), (Folder.LAUNCH,), *((word,) for word in words))
        command = Command(arguments, 1, results=("words.txt",), copied=(INPUT,))
        return Launch(name, payload, command, 120, keep_outputs=True)

    return launch("good", *WORDS), launch("bad", "refuse")


def check(result, folder):
    good, bad = result.launches
    assert good.error is None and list(good.output_hashes) == ["deep/copy.bin"]
    assert (folder / "good" / OUTPUTS / "deep/copy.bin").read_text() == "content"
    assert (folder / "good/words.txt").read_text() == "".join(f"<{word}>" for word in WORDS)
    assert (*verdict(bad.error), bad.error.message) == ("input", "echo-32", "no backend")


def test_a_phone_gives_it_its_arguments_as_they_are_and_lets_it_judge_its_exits(rig, owner, tmp_path):
    (tmp_path / "echo").write_text(ECHO.format(shell="/system/bin/sh"))
    runner = Runner(Echo(), executable=File.of(tmp_path / "echo"))
    check(rig.run(replace(rig.batch(*launches(tmp_path), runner=runner), announce=False)), rig.folder)
    assert all(line.startswith("sending") for line in rig.lines)
    rig.assert_state(owner)


def test_so_does_the_host_device(tmp_path, monkeypatch):
    (program := tmp_path / "echo").write_text(ECHO.format(shell="/bin/sh"))
    program.chmod(0o700)
    setup = tools.Setup(program, {"PATH": "/usr/bin:/bin"}, tools.Gpu("none", "none", True))
    monkeypatch.setattr(tools.Tools, "prepare", lambda *_: setup)  # It needs no wheels and no Vulkan.
    batch = replace(batch_of(*launches(tmp_path)), runner=Runner(Echo()))

    def run(build):
        return HostDriver(tmp_path / "cache", build).run(batch, tmp_path / "out", Event(), print)

    check(run(replace(HOST_BUILD, program=Echo())), tmp_path / "out")
    assert "cannot run Echo" in error_of(run, HOST_BUILD).message


def test_the_agent_names_nothing_of_scenario_runner():
    command = SCENARIO_RUNNER.command(EMPTY, 1)
    flags = [
        parts[0] for parts in command.arguments[::2] if parts[0] != "--repeat"
    ]  # nxlab has that flag too
    service = SCENARIO_RUNNER.service
    names = [*flags, *command.results, APP.package, service.exit_line, service.stopping_line, "ERROR"]
    pattern = re.compile("|".join(["(?i:scenario)", *map(re.escape, names)]))
    sources = [path for path in Path(nxlab_agent.__file__).parent.rglob("*") if path.suffix in (".py", ".sh")]
    assert {path.suffix for path in sources} == {".py", ".sh"}
    assert [(path.name, found) for path in sources for found in pattern.findall(path.read_text())] == []


def test_an_app_is_refused_what_it_would_misread_or_could_not_be_cleared_of():
    def planning(app, *parts):
        return error_of(script.make_plan, app, batch_of(Launch("t1", EMPTY, Command((parts,), 1), 1)))

    assert "a comma" in planning(APP, Folder.PAYLOAD, "/a,b.bin").message
    assert "control character" in planning(APP, "a\nb").message
    assert planning(App("org.example.other", ()), "fine").code == "bad-batch"
