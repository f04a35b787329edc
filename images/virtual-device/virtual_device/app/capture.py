"""Writes a capture in the neural-statistics layer's format. Every counter in it is synthetic."""

import json
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from virtual_device.app.graphs import Graph, Operator
from virtual_device.layout import LAYER

_SYNTHETIC = "synthetic: these counters come from a virtual device and were not measured"
_NO_EXTENSION = "neural statistics capture is unavailable for logical device 0"
_NO_MEMORY = "selected capture found no usable neural-statistics session memory"
_DATABASE_MAGIC, _INFO_MAGIC = 0x1122FFEE, 0x2211EEFF
_CORES = 4
_MAX_WORD = 2**31
# Words in a task's record and tasks in a block, by generation and mode.
_LAYOUTS = {("G1", 0): (16, 512), ("G2", 0): (16, 1024), ("G1", 1): (32, 256), ("G2", 1): (64, 256)}
# Of a task's cycles, in percent: the seven units at work, then the kinds of stall.
_CONVOLVING = (12, 55, 40, 90, 25, 3, 30, 2, 6, 9, 3, 1, 5, 7, 1, 4, 1, 0, 1, 0, 0, 0, 0, 0, 0, 2, 0, 1)
_OTHER = (10, 70, 0, 0, 80, 15, 60, 4, 11, 14, 8, 2, 0, 0, 9, 0, 2, 1, 3, 1, 0, 1, 1, 0, 1, 5, 1, 1)

Document = dict[str, object]


class Capture:
    def __init__(
        self, root: Path, mode: int, chosen: str, indexes: range, gpu: str, faults: list[str]
    ) -> None:
        root.mkdir(parents=True)
        self._root, self._mode, self._chosen, self._indexes = root, mode, chosen, indexes
        self._gpu, self._faults = gpu, faults
        self._pipelines: list[Document] = []
        self._warnings = [_SYNTHETIC, *([_NO_EXTENSION] if "no-statistics" in faults else [])]
        self._error: str | None = None
        self._write_summary("incomplete")

    def record(self, graphs: list[Graph], iterations: int) -> None:
        indexes = range(self._indexes.start, min(self._indexes.stop, iterations))
        if not indexes or {"empty-capture", "no-statistics"} & set(self._faults):
            return
        graphs = [replace(graph, falls_back="shader-fallback" in self._faults) for graph in graphs]
        # What a driver gives for a graph with no work for NX is not known, so both of the layer's answers
        # are played: an error for a float graph, and files left out for one that only moves data.
        if any(not graph.chains and any(one.is_float for one in graph.operators) for graph in graphs):
            self._error = _NO_MEMORY
        else:
            self._pipelines = [
                self._pipeline(n, graph, indexes, len(graphs)) for n, graph in enumerate(graphs)
            ]

    def finish(self) -> None:
        if "incomplete-capture" not in self._faults:
            self._write_summary("error" if self._error else "complete")

    def _put(self, path: str, content: bytes) -> None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(".capture-internal-0.tmp")
        draft.write_bytes(content)
        draft.replace(target)

    def _artifact(self, path: str, kind: str, content: bytes) -> Document:
        self._put(path, content)
        return {"path": path, "type": kind, "size": len(content)}

    def _document(self, path: str, body: Document) -> Document:
        self._put(path, json.dumps({"schema_version": 2, **body}).encode())
        return {"id": body.get("id"), "path": path}

    def _write_summary(self, status: str) -> None:
        layer = {
            "layer_name": LAYER,
            "layer_version": "1.0.0",
            "commit_identity": "synthetic",
            "layer_implementation_version": 1,
            "statistics_mode": self._mode,
            "dispatch_filter": self._chosen,
        }
        device = {"id": 0, "name": self._gpu, "vendor_id": 0x13B5, "device_id": 0}
        summary: Document = {
            "status": status,
            "error": self._error,
            "capture": layer,
            "devices": [{**device, "driver_version": 0, "api_version": 0}],
            "warnings": self._warnings,
            "pipelines": self._pipelines,
        }
        self._document("capture.json", summary)

    def _pipeline(self, number: int, graph: Graph, indexes: range, pipeline_count: int) -> Document:
        folder = f"pipeline_{number:06}"
        session_folder = f"{folder}/session_{number:06}"
        statistics = b"".join(map(self._block, graph.chains)) or bytes(256)  # The layer writes no empty file.
        dispatches = []
        for position, index in enumerate(indexes):
            dispatch = position * pipeline_count + number
            path = f"{session_folder}/dispatch_{dispatch:06}"
            artifact = self._artifact(
                f"{path}/statistics_mode{self._mode}.bin", "dispatch_statistics", statistics
            )
            body: Document = {
                "id": dispatch,
                "session_id": number,
                "executed_index": index,
                "diagnostic_command_buffer_handle": None,
                "artifacts": [artifact],
            }
            dispatches.append(self._document(f"{path}/dispatch.json", body))
        common: Document = {
            "id": number,
            "device_id": 0,
            "friendly_name": "",
            "diagnostic_handle": None,
            "flags": 0,
        }
        session = {**common, "pipeline_id": number, "dispatches": dispatches}
        stripes = struct.pack(f"<{len(graph.chains)}I", *range(len(graph.chains)))
        artifacts = [(f"shader_module_{number}.spv", "shader_module", graph.spirv)]
        if graph.chains:
            artifacts[:0] = (
                ("debug_database.bin", "debug_database", _frame(_DATABASE_MAGIC, _debug_database(graph))),
                ("neural_statistics_info.bin", "statistics_info", _frame(_INFO_MAGIC, stripes)),
            )
        else:
            self._warnings += [
                f"{what} was unavailable for pipeline {number}"
                for what in ("debug database", "neural statistics info")
            ]
        pipeline = {
            **common,
            "pipeline_layout_handle": None,
            "resource_bindings": [],
            "vendor_options": None,
            "identifier_only": False,
            "foreign_processing_engine": False,
            "statistics_enabled": True,
            "shader": {
                "module_id": number,
                "spirv_available": True,
                "friendly_name": "",
                "entry_point": graph.entry_point,
                "specialization_entries": [],
                "specialization_data_size": 0,
            },
            "artifacts": [
                self._artifact(f"{folder}/{name}", kind, content) for name, kind, content in artifacts
            ],
            "sessions": [self._document(f"{session_folder}/session.json", session)],
        }
        return self._document(f"{folder}/pipeline.json", pipeline)

    def _block(self, chain: list[Operator]) -> bytes:
        """A chain is one stripe. Each core runs two tasks of it, and core 0 takes longest."""
        words, tasks = _LAYOUTS["G1" if "G1" in self._gpu else "G2", self._mode]
        block = bytearray(4 * words * tasks)
        cycles = min(sum(operator.cycles for operator in chain), _MAX_WORD)
        shares = _CONVOLVING if "Conv" in chain[0].kind or chain[0].kind == "MatMul" else _OTHER
        for task in range(0 if "zero-capture" in self._faults else 2 * _CORES):
            core, half = divmod(task, 2)
            active = (cycles + half) // 2 * (50 - core) // 50
            if self._mode:
                record = [core, active, *(active * share // 100 for share in shares)]
            else:
                record = [active * share // 1000 for share in shares[:words]]
            struct.pack_into(f"<{len(record)}I", block, 4 * words * task, *record)
        return bytes(block)


def _frame(magic: int, payload: bytes) -> bytes:
    return struct.pack("<3I", magic, 1, len(payload)) + payload


def _debug_database(graph: Graph) -> bytes:
    """Each operator is its own fused operator, and each chain its own cascade."""
    chains = graph.chains
    operators = [operator for chain in chains for operator in chain]
    numbers = range(len(chains))
    tables: dict[str, Iterable[Sequence[object]]] = {
        "tosa_op\tapi_labels": [(op.id, op.kind, f"{op.label};") for op in operators],
        "api_label": [(op.id, op.label) for op in graph.operators],
        "tosa_op_ids": [(op.id, f"{op.id};") for op in operators],
        "fused_op_ids": [(n, "".join(f"{op.id};" for op in chains[n])) for n in numbers],
        "cascade_op_ids": [(n, f"{n};") for n in numbers],
        "op_id\tcascade_op_id": [(n, n, n) for n in numbers],
        "stripe_op_id": [(n, n) for n in numbers],
    }
    return "----\n".join(
        f"id\t{header}\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)
        for header, rows in tables.items()
    ).encode()
