"""Finds each sentence in the exporter's code that tells the user to do something."""

import ast
import re

from nxlab.export.container import code_folder

# A sentence that starts with any other word counts as a cure, so a new verb cannot slip through.
_NOT_VERBS = re.compile(
    r"(A|An|The|This|That|These|Those|It|Its|They|Their|There|In|For|Of|With|On|Only|Each|Most|None|No|Outputs?"
    r"|Sample|Translated|Warning|Exports|Left|File|Network|Abs|Resize at|Arm's) "
)
_SENTENCE = re.compile(r"(?:^|(?<=[.:] )|(?<=\n)|(?<=^ ))([A-Z][a-z']+(?: [^\n]*?)?)(?:[.:](?= |\n|$)|$)")


def _texts(tree):
    """Gives each string but docstrings and progress, with {} for what is put into it."""
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("stage", "print"):
            skipped.update(map(id, ast.walk(node)))
        elif isinstance(node, ast.JoinedStr) and id(node) not in skipped:
            skipped.update(map(id, node.values))
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in skipped:
            yield node.value


def cure_sentences():
    """Gives each with the name of its file."""
    found = {}
    for path in sorted(code_folder().rglob("*.py")):
        for text in _texts(ast.parse(path.read_text())):
            # What is put into a text may itself end a sentence, or be one.
            for sentence in _SENTENCE.findall(
                re.sub(r"\{\} ?(?=[A-Z][a-z])", "{}. ", text).replace(".{}", ". {}")
            ):
                if " " in sentence and not _NOT_VERBS.match(sentence):
                    found[sentence] = path.name
    return found
