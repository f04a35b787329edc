"""Says whose fault an exception is, and words it for the model's author."""

import contextlib
import linecache
import re
import signal
import socket
import subprocess
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from nxlab_export.answer import MODEL

_MAX_CAUSE_CHARS = 1200
_CRASHES = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGKILL, signal.SIGSEGV}
_USER_FRAME = re.compile(rf'File "({MODEL}/.+?)", line (\d+)')


class RefusalError(Exception):
    def __init__(
        self, kind: Literal["input", "workload"], code: str, message: str, operators: Sequence[str] = ()
    ) -> None:
        super().__init__(message.replace(f"{MODEL}/", ""))
        self.kind = kind
        self.code = code
        self.operators = operators  # those that it is about, each with its place


def bad_model(message: str) -> RefusalError:
    return RefusalError("input", "bad-model", message)


@contextlib.contextmanager
def users_fault(what_failed: str) -> Iterator[None]:
    """Around the user's own code, where even `sys.exit` is a mistake to report."""
    try:
        yield
    except (RefusalError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise bad_model(f"{what_failed}: {_describe(error)}{_users_line(error)}{_cure(error)}") from error


def as_refusal(error: Exception, entry: str) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    chain = _chain(error)
    if process := next((link for link in chain if isinstance(link, subprocess.CalledProcessError)), None):
        code = process.returncode
        code = code - 256 if 256 - code in _CRASHES else code  # as the converter's Python launcher reports it
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        said = (process.stderr or process.stdout or b"").decode(errors="replace")
        # A crash prints its reason first and then a long native stack.
        reason = "\n".join(line[:400] for line in said.strip().splitlines()[:8]) or "It printed nothing."
        message = f"{Path(process.cmd[0]).name} could not convert {entry}: it {ending}.\n{reason}"
        return RefusalError("workload", "converter-failed", message)
    if isinstance(error, MemoryError):
        message = f"The export of {entry} ran out of memory: {_describe(error)}{_users_line(error)}"
        return RefusalError("workload", "export-memory", message)
    if isinstance(error, ModuleNotFoundError):
        message = f"This toolchain cannot export {entry}: it lacks {error.name}. Choose another --toolchain."
        return RefusalError("input", "wrong-toolchain", message)
    # ExecuTorch wraps the real error in one that only lists its passes.
    message = f"{entry} could not be lowered: {_describe(chain[-1])}{_users_line(chain[-1])}"
    return RefusalError("workload", "lowering-failed", message)


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _describe(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip().split("\n\n")[0]
    return f"{type(error).__name__}: {text[:_MAX_CAUSE_CHARS]}".removesuffix(": ")


def _users_line(error: BaseException) -> str:
    """The innermost line of the user's files. PyTorch's tracer gives it only in its message."""
    places = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(name, int(line)) for name, line in _USER_FRAME.findall(str(error))]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 0))
    for name, line in reversed(places):
        if name.startswith(f"{MODEL}/"):
            return f"\n  {name}, line {line}: {linecache.getline(name, line).strip()[:200]}"
    return ""


def _cure(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return (
            "\nFor a pip package, give --requirements FILE, or `packages` under [toolchains.NAME] in lab.toml and"
            " --toolchain NAME. For a module of your own, `nxlab files` shows what is uploaded."
        )
    for link in _chain(error):
        if isinstance(link, socket.gaierror | ConnectionError) or "Network is unreachable" in str(link):
            return "\nExports have no network. Download the weights, and load them from beside the model."
    if isinstance(error, FileNotFoundError):
        return "\nAn export sees only what `nxlab files` lists. Write the file's path in the project as a string."
    if isinstance(error, SystemExit):
        return '\nPut what the file does as a script under `if __name__ == "__main__":`.'
    return ""
