"""Uses a bundle as an engine's build would: through a C compiler, and through the stock Scenario Runner."""

import shutil
import subprocess

from support import needs
from support.exports import run_and_check

_STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def printed_by(body, bundle, scratch):
    """Compiles the body of a main() as C and as C++, and gives the lines that the C program prints."""
    if not (shutil.which("cc") and shutil.which("c++")):
        needs.missing("a C and a C++ compiler")
    source, program = scratch / "main.c", scratch / "main"
    source.write_text(
        f'#include "model.h"\n#include "model.h"\n#include <stdio.h>\nint main(void) {{{body}}}\n'
    )
    subprocess.run(
        ["c++", "-x", "c++", "-std=c++11", *_STRICT, "-I", bundle, "-fsyntax-only", source], check=True
    )
    subprocess.run(["cc", "-std=c99", *_STRICT, "-I", bundle, source, "-o", program, "-lm"], check=True)
    return subprocess.run([program], check=True, capture_output=True, text=True).stdout.splitlines()


def reproduces_golden(bundle, out):
    checks = run_and_check(bundle / "golden", out)["checks"]
    return bool(checks) and all(one["message"] == "identical" for one in checks)
