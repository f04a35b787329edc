"""Keeps what was costly to work out, by content hash."""

import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from virtual_device.layout import gpu_cache

_KEPT = 64
_lock = threading.Lock()


def folder(key: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled to the end, now or earlier."""
    root = gpu_cache(os.getuid()) / "workloads"
    kept, draft = root / key, root / "draft"
    with _lock:
        if not kept.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            fill(draft)
            draft.rename(kept)
            for old in sorted(root.iterdir(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
                shutil.rmtree(old.rename(draft))
        kept.touch()
    return kept
