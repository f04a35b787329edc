"""Rewrites the plugin's wheel without the folders that its README lists as proprietary, before it is installed."""

import os
import sys
import zipfile

PROPRIETARY = ("mlia/_vendor/artifacts/nx-performance-estimator/", "mlia/resources/nx-performance-estimator/")


def strip(wheel: str) -> None:
    with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(f"{wheel}.new", "w") as stripped:
        for folder in PROPRIETARY:
            if not any(name.startswith(folder) for name in whole.namelist()):
                sys.exit(f"{wheel} has no {folder}. See which folders its README now lists as proprietary.")
        for member in whole.infolist():
            if member.filename.startswith(PROPRIETARY):
                continue
            content = whole.read(member)
            if member.filename.endswith(".dist-info/RECORD"):
                lines = content.decode().splitlines(keepends=True)
                content = "".join(line for line in lines if not line.startswith(PROPRIETARY)).encode()
            stripped.writestr(member, content)
    os.replace(f"{wheel}.new", wheel)


if __name__ == "__main__":
    strip(sys.argv[1])
