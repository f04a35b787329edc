"""Runs MLIA on measured captures, one request after another. The estimator is never selected."""

import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import worker_channel
from mlia.api import run_advisor
from mlia.backend.neural_technology_profiling_data.parser import parse_capture
from mlia.backend.nx_performance_estimator.vgf import prepare_gcpe_compatible_vgfs

REQUEST = Path("/work/in/request")
FILES = REQUEST / "in"

Document = dict[str, Any]


def advise(vgf: Path | None, dispatches: list[Path]) -> Document:
    document: Document = run_advisor("performance", "neural-technology", vgf, profiling_data=dispatches)
    return document


def reason(error: Exception) -> str:
    return " ".join(str(error).replace(f"{FILES}/", "").split()) or type(error).__name__


def graph_code(vgf: Path) -> list[bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        return [segment.spirv for segment in prepare_gcpe_compatible_vgfs(vgf, Path(scratch))]


def match(segments: list[bytes], dispatches: dict[Path, bytes]) -> list[Path]:
    """A dispatch for each segment, in order, or nothing if one is missing."""
    chosen: list[Path] = []
    for code in segments:
        found = next((path for path in dispatches if dispatches[path] == code and path not in chosen), None)
        if found is None:
            return []
        chosen.append(found)
    return chosen


def with_vgfs(vgfs: list[Path], dispatches: dict[Path, bytes]) -> list[Document]:
    """With all of the VGFs or none, so that results come in the VGFs' order or the capture's, never a mix."""
    documents = []
    for vgf in vgfs:
        try:
            chosen = match(graph_code(vgf), dispatches)
            if not chosen:
                raise ValueError("its SPIR-V is not the captured SPIR-V")
            documents.append(advise(vgf, chosen))
        except Exception as error:  # MLIA raises many kinds
            raise ValueError(f"{vgf.name}: {reason(error)}") from error
        dispatches = {path: code for path, code in dispatches.items() if path not in chosen}
    if dispatches:
        raise ValueError("the capture holds more graphs than it does")
    return documents


def total_cycles(document: Document) -> float:
    (result,) = (r for r in document["results"] if r["kind"] == "performance" and r.get("mode") == "measured")
    if result["status"] != "ok":
        raise ValueError(f"its result is {result['status']!r}")
    return float(next(metric["value"] for metric in result["metrics"] if metric["name"] == "total_cycles"))


def analyse(index: int, vgfs: list[Path]) -> worker_channel.Message:
    capture = parse_capture(FILES / "capture")
    dispatches = {
        dispatch.directory: pipeline.spirv_path.read_bytes()
        for pipeline in capture.pipelines
        for dispatch in pipeline.dispatches
        if dispatch.executed_index == index
    }
    if not dispatches:
        held = sorted({dispatch.executed_index for dispatch in capture.dispatches})
        raise ValueError(f"it has no dispatch with executed index {index}; it has {held or 'none'}")

    notes = []
    try:
        documents = with_vgfs(vgfs, dispatches) if vgfs else []
    except ValueError as error:
        documents = []
        notes.append(f"MLIA ran without the VGF: {str(error).rstrip('.')}.")
    # Without a VGF, MLIA takes one pipeline at a time. A fault of the capture's comes up again here.
    documents = documents or [advise(None, [path]) for path in dispatches]

    total = sum(map(total_cycles, documents))
    if not total:
        raise ValueError("all of its counters are zero")
    if len(documents) > 1:
        notes.append(f"MLIA's report joins {len(documents)} analyses, each with its own entry in `results`.")
    joined = {**documents[0], "results": [result for document in documents for result in document["results"]]}
    return {"total_cycles": total, "notes": notes}, json.dumps(joined).encode()


def handle(request: dict[str, Any], files: bytes) -> worker_channel.Message:
    if not request:  # "are you up?"
        return {}, b""
    try:
        with tarfile.open(fileobj=io.BytesIO(files)) as archive:
            archive.extractall(REQUEST, filter="data")
        return analyse(request["index"], [FILES / name for name in request["vgfs"]])
    except Exception as error:
        return {"refused": reason(error)}, b""
    finally:
        shutil.rmtree(REQUEST, ignore_errors=True)


if __name__ == "__main__":
    worker_channel.serve(lambda: handle)
