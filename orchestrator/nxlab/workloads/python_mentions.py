"""Finds the modules and paths that a Python file mentions. It is read, never run. Standard library only."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

UNKNOWN = "\x01"  # in a text, a part that is computed at run time

# Calls whose text is shown or written to, and so names nothing to read.
_OUTPUT = re.compile(
    r"print|debug|info|warn|warning|error|exception|critical|log|echo|write|write_text|write_bytes|dump|imwrite"
    r"|save\w*|mkdir|makedirs|getLogger|\w*(Error|Exception|Warning)"
)
_LOADER = re.compile(
    r"(?!load_state_dict|loads|safe_load)(\w*(load|pretrained|restore)\w*|safe_open|fromfile)"
)
_WEIGHTS_KEYWORD = re.compile(r"\w*(checkpoint|ckpt|weights?)_?(path|file|dir)|checkpoint|ckpt")
_READER = re.compile(
    r"open|listdir|scandir|walk|chdir|isdir|iglob|addsitedir|imread|read_\w+|\w*(Folder|Dataset)"
)
_PATH_NAME = re.compile(
    r"(?i)(\w*_)?(root|\w*(dir|directory|folder|path|file|filename)s?|weights?|checkpoint|ckpt|data|dataset)"
)
_JOINERS = {"join", "joinpath", "Path", "PurePath", "glob", "rglob", "with_name"}
_WRAPPERS = {"str", "fspath", "resolve", "absolute", "abspath", "realpath", "normpath", "as_posix"}
_MAX_DEPTH = 8  # of names that stand for other names


@dataclass
class Mentions:
    readable: bool = True
    modules: set[tuple[int, str]] = field(default_factory=set)  # leading dots, and a name that may hold *
    texts: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)  # the texts that are plainly used as paths
    loads: list[set[str]] = field(default_factory=list)  # the texts given to each call that may read weights
    words: set[str] = field(default_factory=set)  # every string, as a guess at an UNKNOWN
    unpickles: bool = False  # so it may need classes that it does not import
    path_names: set[str] = field(default_factory=set)  # the variables that are plainly used as paths

    def names_a_path(self, name: str) -> bool:
        """Says whether a variable or a keyword holds a path, by its use or by what it is called."""
        return name in self.path_names or bool(_PATH_NAME.fullmatch(name))


def scan(raw: bytes) -> Mentions:
    source = raw.decode(json.detect_encoding(raw), errors="replace")  # the file itself is sent as it is
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Scanner(ast.parse(source)).mentions
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Mentions(readable=False)  # the toolchain's Python may be newer; if not, it reports the error


class _Scanner(ast.NodeVisitor):
    def __init__(self, tree: ast.Module) -> None:
        self.mentions = Mentions()
        self._values: dict[str, ast.expr] = {}
        self._known: dict[str, str] = {}
        uses: dict[str, list[ast.expr_context]] = defaultdict(list)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                uses[node.id].append(node.ctx)
            elif isinstance(node, ast.arg):
                uses[node.arg].append(ast.Store())
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._values[node.targets[0].id] = node.value
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.mentions.words.add(node.value)
        # A name that is set once and used is followed to its uses, which say what the text is for.
        self._values = {
            name: value
            for name, value in self._values.items()
            if sum(isinstance(use, ast.Store) for use in uses[name]) == 1 < len(uses[name])
        }
        self.visit(tree)
        for node in ast.walk(tree):
            for part in _used_as_paths(node):
                self.mentions.paths.add(self._text(part))
                self.mentions.path_names.add(_name_of(part))
        for name, value in _bindings(tree):
            if name and self.mentions.names_a_path(name):
                self.mentions.paths.update(self._text(one) for one in getattr(value, "elts", [value]))

    def visit_Import(self, node: ast.Import) -> None:
        self.mentions.modules.update((0, alias.name) for alias in node.names)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            names = self.mentions.words if alias.name == "*" and not node.module else [alias.name]
            self.mentions.modules.update((node.level, f"{node.module or ''}.{n}".lstrip(".")) for n in names)

    def visit_If(self, node: ast.If) -> None:
        is_script = ast.unparse(node.test) == "__name__ == '__main__'"
        for child in node.orelse if is_script else [node.test, *node.body, *node.orelse]:
            self.visit(child)

    def visit_Assign(self, node: ast.Assign) -> None:
        name = getattr(node.targets[0], "id", "")
        if name == "__all__":  # `from package import *` imports the modules among them
            self.mentions.modules.update((1, self._text(one)) for one in getattr(node.value, "elts", ()))
        elif name not in self._values or not _says_something(text := self._text(node.value)):
            self.visit(node.value)
        elif UNKNOWN not in text.lstrip(UNKNOWN) and re.search(r"\w\.\w+$", text):
            self.mentions.texts.add(text)  # a whole file name, which another module may import

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring
            self.visit(node.value)

    def visit_Dict(self, node: ast.Dict) -> None:
        for value in node.values:
            self.visit(value)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        name, keywords = _called(node), {keyword.arg or "": keyword.value for keyword in node.keywords}
        arguments = [*node.args, *keywords.values()]
        mode = keywords.get("mode") or (node.args[-1] if node.args else None)
        if _OUTPUT.fullmatch(name) or (
            name == "open" and mode and re.fullmatch("[wax][bt]?", self._text(mode))
        ):
            for argument in arguments:
                if isinstance(argument, ast.Call) and not _says_something(self._text(argument)):
                    self.visit(argument)
            return
        if name in ("import_module", "__import__") and node.args:
            module = self._text(node.args[0]).replace(UNKNOWN, "*")
            module = module[1:] if module.startswith("*.") else module  # f"{__name__}.layers"
            self.mentions.modules.add((len(module) - len(module.lstrip(".")), module.lstrip(".")))
        if _LOADER.fullmatch(name) or any(map(_WEIGHTS_KEYWORD.fullmatch, keywords)):
            texts = {self._text(argument) for argument in arguments}
            if getattr(getattr(node.func, "value", None), "id", "") not in ("json", "yaml", "tomllib"):
                self.mentions.loads.append(texts)
            restricted = getattr(keywords.get("weights_only"), "value", True)
            self.mentions.unpickles |= not restricted or ast.unparse(node.func) == "pickle.load"
        self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> None:
        text = self._text(node) if isinstance(node, ast.expr) else UNKNOWN
        if not _says_something(text):
            super().generic_visit(node)
            return
        self.mentions.texts.add(text)
        if "/" in text or isinstance(node, ast.Call):
            self.mentions.paths.add(text)
        if UNKNOWN in text:  # what computes that part may name files too
            for part in _parts(node):
                if not _says_something(self._text(part)):
                    self.visit(part)

    visit_Constant = generic_visit

    def _text(self, node: ast.AST, depth: int = 0) -> str:
        """Gives what an expression spells, as far as that can be read."""
        if isinstance(node, ast.Constant):
            return node.value if isinstance(node.value, str) else UNKNOWN
        if isinstance(node, ast.Name) and node.id in self._values and depth < _MAX_DEPTH:
            if node.id not in self._known:
                self._known[node.id] = self._text(self._values[node.id], depth + 1)[:1000]
            return self._known[node.id]
        parts = [self._text(part, depth) for part in _parts(node)]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            return re.sub(r"%[-0-9.]*[sdi]", UNKNOWN, self._text(node.left, depth))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
            return re.sub(r"\{[^{}]*\}", UNKNOWN, self._text(node.func.value, depth))
        is_join = isinstance(node, ast.Call) or isinstance(getattr(node, "op", None), ast.Div)
        return ("/" if is_join else "").join(parts) if parts else UNKNOWN


def _parts(node: ast.AST) -> list[ast.expr]:
    """Gives the parts of an expression that builds a text or a path from others."""
    if isinstance(node, ast.JoinedStr):
        return [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Div):
        return [node.left, node.right]
    if isinstance(node, ast.Call) and _called(node) in _JOINERS | _WRAPPERS:
        owner = getattr(node.func, "value", None)
        is_method = owner and _called(node) not in ("join", "with_name")
        return [owner, *node.args] if owner and is_method else list(node.args)
    return []


def _used_as_paths(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return [part for part in _parts(node) if isinstance(part, ast.Name | ast.Attribute)]
    if (
        isinstance(node, ast.JoinedStr)
        and node.values[1:]
        and str(getattr(node.values[1], "value", ""))[:1] == "/"
    ):
        return _parts(node)[:1]  # f"{folder}/..."
    if not isinstance(node, ast.Call):
        return []
    if _called(node) in _JOINERS:
        return [part for part in node.args if not isinstance(part, ast.Constant)]  # those are read joined
    if _called(node) in ("insert", "append") and ast.unparse(node.func).startswith("sys.path."):
        return node.args[-1:]
    return node.args[:1] if _READER.fullmatch(_called(node)) or _LOADER.fullmatch(_called(node)) else []


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Lists each value that a variable, a keyword or a parameter is given, with its name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            yield _name_of(node.targets[0]), node.value
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield _name_of(node.target), node.value
        elif isinstance(node, ast.For | ast.comprehension):
            yield _name_of(node.target), node.iter
        elif isinstance(node, ast.keyword):
            yield node.arg or "", node.value
        elif isinstance(node, ast.arguments):
            ordered = zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
            pairs = [*ordered, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
            yield from ((parameter.arg, default) for parameter, default in pairs if default)


def _name_of(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _says_something(text: str) -> bool:
    return bool(text.strip(f"{UNKNOWN}/"))


def _called(call: ast.Call) -> str:
    return _name_of(call.func)


def defines(source: Path, name: str) -> bool:
    """Says whether a Python file defines or imports a function of this name."""
    try:
        body = ast.parse(source.read_bytes()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False  # the export will say what is wrong
    names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
    names += [
        one.asname or one.name for node in body if isinstance(node, ast.ImportFrom) for one in node.names
    ]
    return name in names
