"""What the coordinator asks for in place of an export. Its side is nxlab.export.exporter."""

import json
from typing import Any

from nxlab_export.answer import MODEL, Request

FOLDER = MODEL / ".nxlab-task"


def asked() -> dict[str, Any] | None:
    path = FOLDER / "task.json"
    return json.loads(path.read_text()) if path.exists() else None


def run(request: Request, task: dict[str, Any]) -> None:
    if task["name"] == "dataset":
        from nxlab_export import model_dataset

        model_dataset.save(request, task["inputs"], task["fed"])
    elif task["name"] == "ladder":
        from nxlab_export import ladder

        ladder.save(request, FOLDER, task)
    else:
        from nxlab_export import float_outputs

        float_outputs.save(request, FOLDER, task["samples"], task["outputs"], task["feeds"], task["starts"])
