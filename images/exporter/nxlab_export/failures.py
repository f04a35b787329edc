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
from typing import Any, Literal

from nxlab_export import locations
from nxlab_export.answer import MODEL

REWRITE = "Write that layer in another way, or try another --precision or --toolchain."
ANOTHER_TOOLCHAIN = "Try another --toolchain."
_MAX_CAUSE_CHARS = 1200
_SLIPS = (
    AttributeError,
    LookupError,
    NameError,
    StopIteration,
    TypeError,
    ZeroDivisionError,
)  # they explain nothing
_LOCATION = re.compile(r'location\W+([^"\\]+)')  # of the record that `locations` gives each operator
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
    """A tool's own words follow the reason, and never stand for it. Its traceback is in export.log."""
    if isinstance(error, RefusalError):
        return error
    chain = _chain(error)
    if process := next((link for link in chain if isinstance(link, subprocess.CalledProcessError)), None):
        return _converter_failed(process, entry)
    if isinstance(error, MemoryError):
        message = f"The export of {entry} ran out of memory. Use a smaller input.{_users_line(error)}"
        return RefusalError("workload", "export-memory", message)
    if isinstance(error, ModuleNotFoundError):
        message = f"This toolchain cannot export {entry}: it lacks {error.name}. Choose another --toolchain."
        return RefusalError("input", "wrong-toolchain", message)
    # ExecuTorch wraps the real error in one that only lists its passes.
    cause, layer = chain[-1], _layer_in(chain[-1])
    where, cure = (f": it stops at {layer}", REWRITE) if layer else ("", ANOTHER_TOOLCHAIN)
    said = "" if isinstance(cause, _SLIPS) else _text(cause)
    reason = f"It says: {said}" if said else "That is a fault of the toolchain, which export.log shows."
    message = f"The toolchain cannot lower {entry}{where}. {reason}{_users_line(cause)}\n{cure}"
    return RefusalError("workload", "lowering-failed", message)


def _converter_failed(process: subprocess.CalledProcessError, entry: str) -> RefusalError:
    code = process.returncode
    code = code - 256 if 256 - code in _CRASHES else code  # as the converter's Python launcher reports it
    said = (process.stderr or process.stdout or b"").decode(errors="replace")
    # A crash prints its reason first and then a long native stack.
    lines = [line[:400] for line in said.strip().splitlines()[:8]]
    lines += [f"It was ended by {signal.Signals(-code).name}."] if code < 0 else []
    layer = _LOCATION.search(said)
    where, cure = (f" at {layer[1]}", REWRITE) if layer else ("", ANOTHER_TOOLCHAIN)
    fault = "has a fault, and crashed on" if code < 0 else "does not take"
    message = "\n".join([f"Arm's {Path(process.cmd[0]).name} {fault} {entry}{where}. {cure}", *lines])
    return RefusalError("workload", "converter-failed", message)


def _layer_in(error: BaseException) -> str | None:
    """Names the operator that the innermost of ExecuTorch's passes had in hand."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        node: Any = frame.f_locals.get("node", frame.f_locals.get("n"))
        if type(node).__name__ == "Node" and (where := locations.place(node)):
            return f"{getattr(node.target, '__name__', node.name)} at {where}"
    return None


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _text(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip().split("\n\n")[0]
    return text[:_MAX_CAUSE_CHARS]


def _describe(error: BaseException) -> str:
    """An exception of the user's own code is what they would have seen had they run it."""
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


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
