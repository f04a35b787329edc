"""Makes a shader's source self-contained. Standard library only.

The runner looks for includes relative to its working directory, which on a phone is `/`. So each #include
is replaced by the file's bytes, and #line keeps the compiler's messages pointing at the author's files.
Everything else is shipped as the author wrote it.
"""

import bisect
import hashlib
import itertools
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import decode, read_start
from nxlab.workloads.folders import Folder, clean
from nxlab.workloads.scenario import Entry

_COMMENT = re.compile(r'"[^"\n]*+"|(//[^\n]*+|/\*.*?(?:\*/|\Z))', re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*+(#)[ \t]*+(\w+)[ \t]*+(.*)", re.MULTILINE)
_HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')
_MAX_SELF_INCLUDES = 4
_INCLUDING = "GL_GOOGLE_include_directive"
# Each of these lets #line name a file.
_EXTENSIONS = (_INCLUDING, "GL_GOOGLE_cpp_style_line_directive", "GL_ARB_shading_language_include", "all")


@dataclass(frozen=True)
class Shader:
    content: bytes
    includes: frozenset[str]  # keys


def inline(
    resource: Entry, path: Path, name: str, folder: Folder, *, written_by_lab: Collection[str] = ()
) -> Shader:
    """`path` is the source of `resource`, and `name` its path in the folder.

    `written_by_lab` names the includes of models. The folder may lack them so far, and they need no #extension.
    """
    inliner = _Inliner(resource, name, folder, written_by_lab)
    inliner.add(_Source(_read(path, name)), [name], is_certain=True)
    return Shader("".join(inliner.pieces).encode(errors="surrogateescape"), frozenset(inliner.sources))


def code_of(path: Path) -> str:
    """Gives a shader's text without its comments."""
    return _Source(_read(path, path.name)).code


def _read(path: Path, name: str) -> str:
    """The compiler reads bytes, so those that are not UTF-8 are kept. It cannot read UTF-16 or a byte-order mark."""
    raw = read_start(path, limits.MAX_SHADER_BYTES + 1, name)
    if len(raw) > limits.MAX_SHADER_BYTES:
        raise InputError(
            f"{name} is larger than {limits.in_units(limits.MAX_SHADER_BYTES)}, a shader's limit."
        )
    text = decode(raw, name, "surrogateescape")
    if "\0" in text:
        raise InputError(
            f"{name} is not shader source. If it is compiled, set the shader's 'type' to SPIR-V."
        )
    return text


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        # As the compiler sees it: lines that end in a backslash are joined, in a comment too, and comments are spaces.
        parts = text.split("\\\n")
        self._joins = list(itertools.accumulate(map(len, parts[:-1])))
        code = _COMMENT.sub(lambda found: " " * len(found[0]) if found[1] else found[0], "".join(parts))
        self.code = code
        self.directives = list(_DIRECTIVE.finditer(code))
        self.is_once = any(map(_is_pragma_once, self.directives))
        self.guard = self._guard(code)

    def place(self, offset: int) -> int:
        """Finds where in `text` an offset in a directive lies."""
        return offset + 2 * bisect.bisect_right(self._joins, offset)

    def _guard(self, code: str) -> str | None:
        """Finds the macro of an #ifndef and #define that cover the whole file."""
        if len(self.directives) < 3:
            return None
        first, second, *_, last = self.directives
        macro = first[3].strip()
        if (first[2], second[2], second[3].split()[:1], last[2]) != ("ifndef", "define", [macro], "endif"):
            return None
        depth = 0
        for directive in self.directives[:-1]:
            depth += _nesting(directive[2])
            if depth == 0 or (depth == 1 and directive[2] in ("else", "elif")):
                return None
        return None if (code[: first.start()] + code[last.end() :]).strip() else macro


def _nesting(word: str) -> int:
    return word.startswith("if") - (word == "endif")


def _is_pragma_once(directive: re.Match[str]) -> bool:
    return (directive[2], directive[3].strip()) == ("pragma", "once")


class _Inliner:
    def __init__(self, resource: Entry, name: str, folder: Folder, written_by_lab: Collection[str]) -> None:
        self._written_by_lab = written_by_lab
        self._is_glsl, self._can_include = resource.fields["type"] == "GLSL", True
        self.pieces: list[str] = []
        self.sources: dict[str, _Source] = {}
        self._folder = folder
        self._done: set[str] = set()  # guarded headers that have certainly been included
        self._undefined: set[str] = set()
        self._budget_chars = limits.MAX_SHADER_BYTES
        # glslang tries the last include folder first, and DXC the first.
        listed = resource.include_dirs()[:: -1 if resource.fields["type"] == "GLSL" else 1]
        self._search = [".", *listed, posixpath.dirname(name)]

    def add(self, source: _Source, stack: list[str], *, is_certain: bool) -> None:
        """`is_certain` is false under an #if, where a missing header may never be asked for."""
        text = source.text
        self._budget_chars -= len(text) + 100
        if self._budget_chars < 0 or len(stack) > limits.MAX_NESTING:
            raise InputError(
                f"{stack[0]} with its includes is past the limit of {limits.in_units(limits.MAX_SHADER_BYTES)}"
                f" or {limits.MAX_NESTING} levels."
            )
        if is_certain:
            self._done.add(stack[-1])
        depth, top = 0, 1 if source.guard else 0
        copied, number, has_branch_include = 0, 1, False

        def replace(start: int, end: int, new: str) -> None:
            nonlocal copied, number
            self.pieces += [text[copied:start], new]
            number += text.count("\n", copied, end)
            copied = end

        for directive in source.directives:
            word, start = directive[2], source.place(directive.start(1))
            depth += _nesting(word)
            if word == "undef":
                self._undefined.add(directive[3].strip())
            elif word == "version":  # the extensions follow it
                self._can_include = not self._is_glsl
            elif word == "extension":
                self._can_include |= directive[3].partition(":")[0].strip() in _EXTENSIONS
            elif len(stack) > 1 and _is_pragma_once(directive):
                replace(start, source.place(directive.start(3) + len("once")), "")
            elif word == "include" and (header := _HEADER.match(directive[3])):
                end = source.place(directive.start(3) + header.end())
                replace(start, end, "")
                self._include(header[1] or header[2], number, stack, is_certain and depth <= top)
                if text[end : end + 1] == "\n":
                    self.pieces.append(_line(number + 1, stack[-1]))
                else:  # a comment follows, and stays on its own line's number
                    self.pieces.append(_line(number, stack[-1]) + "\n")
                has_branch_include |= depth > top
            elif has_branch_include and word in ("else", "elif", "endif"):
                # The compiler counts the pasted lines of a branch that it skips, and ignores their #line.
                end = source.place(directive.end())
                replace(end, end, "\n")
                self.pieces.append(_line(number + 1, stack[-1]))
                has_branch_include = depth > top
        self.pieces.append(text[copied:])

    def _include(self, written: str, number: int, stack: list[str], is_certain: bool) -> None:
        where = f"{stack[-1]}, line {number}"
        key = self._find(written, stack, where)
        if is_certain and not self._can_include and key and written not in self._written_by_lab:
            raise InputError(
                f"{where}: #include needs an extension. Put the line `#extension {_INCLUDING} : require` above it."
            )
        if not self._can_include and written in self._written_by_lab:
            self.pieces.append(f"#extension {_INCLUDING} : require\n")
            self._can_include = is_certain
        if key is None:
            if is_certain and written not in self._written_by_lab:
                raise InputError(
                    f"{where}: the include {written!r} was not found inside the workload's folder. Put it there,"
                    " and list its folder in 'include_dirs', relative to the scenario. The lab writes UID.glsl only"
                    " for a graph that is a model."
                )
            self.pieces.append(f"#error include not found: {_plain(posixpath.basename(written))}\n")
            return
        if key not in self.sources:
            self.sources[key] = _Source(_read(self._folder.path(key), key))
        source = self.sources[key]
        is_guarded = source.is_once or (source.guard and source.guard not in self._undefined)
        if is_guarded and (key in stack or key in self._done):
            return
        if stack.count(key) >= _MAX_SELF_INCLUDES:
            self.pieces.append(f"#error {_plain(key)} includes itself more than {_MAX_SELF_INCLUDES} deep\n")
            return
        if source.is_once:  # the pragma means nothing once the text is pasted in
            guard = f"NXLAB_ONCE_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
            self.pieces.append(f"#ifndef {guard}\n#define {guard}\n")
        self.pieces.append(_line(1, key) + "\n")
        self.add(source, [*stack, key], is_certain=is_certain)
        self.pieces.append("\n\n" if source.text.endswith("\\") else "\n")
        if source.is_once:
            self.pieces.append("#endif\n")

    def _find(self, written: str, stack: list[str], where: str) -> str | None:
        for base in (*map(posixpath.dirname, reversed(stack[1:])), *self._search):
            try:
                path = clean(posixpath.join(base, written), where)
            except InputError:
                continue  # `../common.h` may leave the workload from one base and not from the next
            if key := self._folder.find(path):
                return key
        return None


def _plain(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII)


def _line(number: int, key: str) -> str:
    return f'#line {number} "{_plain(key)}"'
