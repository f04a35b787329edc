"""Makes a shader's source self-contained. Standard library only.

The runner looks for includes relative to its working directory, which on a phone is `/`. So each #include
is replaced by the file's text, and #line keeps the compiler's messages pointing at the author's files.
"""

import hashlib
import posixpath
import re
from dataclasses import dataclass

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_text
from nxlab.workloads.folders import Folder, clean
from nxlab.workloads.scenario import Entry

_COMMENT = re.compile(r'"[^"\n]*"|(//[^\n]*|/\*.*?(?:\*/|\Z))', re.DOTALL)
_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w+)[ \t]*(.*)")
_HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')
_GUARD = re.compile(r"\s*#[ \t]*ifndef[ \t]+(\w+)\s*#[ \t]*define[ \t]+\1\b")
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b.*", re.MULTILINE)


@dataclass(frozen=True)
class Shader:
    text: str
    includes: frozenset[str]  # keys


def inline(resource: Entry, text: str, name: str, folder: Folder) -> Shader:
    """`text` is the source of `resource`, and `name` its path in the folder."""
    inliner = _Inliner(resource, name, folder)
    inliner.add(text, [name], is_certain=True)
    return Shader("\n".join(inliner.lines), frozenset(inliner.texts))


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: " " + "\n" * found[1].count("\n") if found[1] else found[0], text)


class _Inliner:
    def __init__(self, resource: Entry, name: str, folder: Folder) -> None:
        self.lines: list[str] = []
        self.texts: dict[str, str] = {}
        self._folder = folder
        self._done: set[str] = set()  # guarded headers that have certainly been included
        self._budget_chars = limits.MAX_SHADER_BYTES
        # glslang tries the last include folder first, and DXC the first.
        listed = resource.include_dirs()[:: -1 if resource.fields["type"] == "GLSL" else 1]
        self._search = [".", *listed, posixpath.dirname(name)]

    def add(self, text: str, stack: list[str], *, is_certain: bool) -> None:
        """`is_certain` is false under an #if, where a missing header may never be asked for."""
        self._budget_chars -= len(text) + 100
        if self._budget_chars < 0 or len(stack) > limits.MAX_NESTING:
            raise InputError(
                f"{stack[0]} with its includes is past the limit of {limits.in_units(limits.MAX_SHADER_BYTES)}"
                f" or {limits.MAX_NESTING} levels."
            )
        code = _without_comments(text)
        if not re.search(r"#[ \t]*include", code):
            self.lines.append(text)
            return
        guards = 1 if _GUARD.match(code) else 0
        if guards and is_certain:
            self._done.add(stack[-1])
        depth = 0
        for number, line in enumerate(code.split("\n"), 1):
            directive = _DIRECTIVE.match(line)
            word = directive[1] if directive else ""
            depth += word.startswith("if") - (word == "endif")
            if directive and word == "include" and (header := _HEADER.match(directive[2])):
                self._include(header[1] or header[2], number, stack, is_certain and depth <= guards)
            else:
                self.lines.append(line)

    def _include(self, written: str, number: int, stack: list[str], is_certain: bool) -> None:
        where = f"{stack[-1]}, line {number}"
        key = self._find(written, stack, where)
        if key is None and is_certain:
            raise InputError(
                f"{where}: the include {written!r} was not found inside the workload's folder. Put it there,"
                " and list its folder in 'include_dirs', relative to the scenario."
            )
        if key is None:
            self.lines.append(f"#error include not found: {posixpath.basename(written)}")
        elif key in stack or key in self._done:
            self.lines.append("")
        else:
            if key not in self.texts:
                self.texts[key] = _guarded(
                    read_text(self._folder.path(key), key, limits.MAX_SHADER_BYTES), key
                )
            self.lines.append(_line(1, key))
            self.add(self.texts[key], [*stack, key], is_certain=is_certain)
            self.lines.append(_line(number + 1, stack[-1]))

    def _find(self, written: str, stack: list[str], where: str) -> str | None:
        for base in (*map(posixpath.dirname, reversed(stack[1:])), *self._search):
            try:
                path = clean(posixpath.join(base, written), where)
            except InputError:
                continue  # `../common.h` may leave the workload from one base and not from the next
            if key := self._folder.find(path):
                return key
        return None


def _guarded(text: str, key: str) -> str:
    """`#pragma once` means nothing once the text is pasted in, so it becomes a guard."""
    if not _ONCE.search(_without_comments(text)):
        return text
    guard = f"NXLAB_ONCE_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return (
        f"#ifndef {guard}\n#define {guard}\n{_line(1, key)}\n{_ONCE.sub('', _without_comments(text))}\n#endif"
    )


def _line(number: int, key: str) -> str:
    name = re.sub(r"[^\w./ -]", "_", key, flags=re.ASCII)
    return f'#line {number} "{name}"'
