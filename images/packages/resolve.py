"""Runs in a toolchain: resolves packages.txt together with the toolchain's own packages, and writes a lock.

`resolve.py FOLDER [PIP OPTIONS]`. Lines that start with `conflict: ` are for the user.
"""

import json
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

# What exports depend on. Every other package may move, as far as these allow.
_FIXED = re.compile(r"torch(vision|ao)?|executorch|numpy|tosa-.*|ai-ml-.*|ai-edge-litert|onnx(runtime)?")


class UnresolvedError(Exception):
    pass


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def plan(requirements: list[str], options: list[str]) -> dict[str, dict[str, Any]]:
    """What pip would install, by name."""
    with tempfile.NamedTemporaryFile() as report:
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--progress-bar=off", *options]
        done = subprocess.run(
            [*command, "--report", report.name, "--", *requirements],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode:
            raise UnresolvedError(reason(done.stdout))
        items = json.loads(Path(report.name).read_bytes())["install"]
    return {canonical(item["metadata"]["name"]): item for item in items}


def reason(printed: str) -> str:
    cause = printed.partition("The conflict is caused by:")[2].partition("To fix this")[0]
    errors = [line for line in printed.splitlines() if re.match("ERROR: (?!Ignored)|WARNING: Retrying", line)]
    lines = cause.strip().splitlines() or errors or printed.splitlines()[-6:]
    return "\n".join(line.strip()[:300] for line in lines[:12] if line.strip())


def refuse(message: str) -> NoReturn:
    sys.exit("\n".join(f"conflict: {line}" for line in message.splitlines()))


def main(folder: Path, options: list[str]) -> None:
    wanted = (folder / "packages.txt").read_text().splitlines()
    installed = {canonical(one.name): one.version for one in metadata.distributions()}
    fixed = [f"{name}=={version}" for name, version in sorted(installed.items()) if _FIXED.fullmatch(name)]
    lines = []
    try:
        chosen = plan([*fixed, *wanted], options)
        added = [
            one for one in wanted if canonical(re.split(r"[^\w.-]", one)[0]) in chosen.keys() - installed
        ]
        newest = plan(added, [*options, "--no-deps", "--ignore-installed"]) if added else {}
    except UnresolvedError as error:
        refuse(str(error))
    for name, item in newest.items():
        best, got = item["metadata"]["version"], chosen[name]["metadata"]["version"]
        if best == got:
            continue
        try:
            chosen = plan([*fixed, *wanted, f"{name}=={best}"], options)
            wanted.append(f"{name}=={best}")
        except UnresolvedError as error:
            said = f"{name} {best} does not fit, and pip would fall back to {got}"
            if best.split(".")[0] != got.split(".")[0]:
                refuse(f"{said}. To have that, ask for {name}=={got}.\n{error}")
            lines.append(f"# {said}: {'; '.join(str(error).splitlines())}")
    for name, item in sorted(chosen.items()):
        digest = item["download_info"]["archive_info"]["hashes"]["sha256"]
        lines.append(f"{name}=={item['metadata']['version']} --hash=sha256:{digest}")
    (folder / "packages.lock").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
