"""What a phone said of each batch. An attempt keeps it only if it fails or ends in an error."""

import shutil
from contextlib import suppress
from pathlib import Path

from nxlab_agent.contract import EVIDENCE


def set_aside(fetched: Path, batch_folder: Path, *, finished: bool) -> None:
    """Keeps a batch's evidence. If the batch did not finish, its launches' files are evidence too."""
    kept = batch_folder.parent / EVIDENCE / batch_folder.name
    found = [*(fetched / EVIDENCE).glob("*"), *([] if finished else fetched.iterdir())]
    with suppress(OSError):  # the batch's own result or error matters more
        for path in found:
            if path.name != EVIDENCE:
                kept.mkdir(parents=True, exist_ok=True)
                path.replace(kept / path.name)
    shutil.rmtree(fetched / EVIDENCE, ignore_errors=True)


def discard(attempt_folder: Path) -> None:
    shutil.rmtree(attempt_folder / EVIDENCE, ignore_errors=True)
