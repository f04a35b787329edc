"""What a launch's arguments and scenario name."""

import hashlib
import json
import math
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from virtual_device.app import graphs


class Workload:
    def __init__(self, arguments: list[str]) -> None:
        self.options = dict(pairwise(arguments))
        self.scenario = Path(self.options.get("--scenario", ""))
        self.output_folder = self._path("--output") or self.scenario.parent
        self.profiling = self._path("--profiling-dump-path")
        self.perf_counters = self._path("--perf-counters-dump-path")

    def _path(self, option: str) -> Path | None:
        return Path(self.options[option]) if option in self.options else None

    @property
    def repeat(self) -> int:
        return int(self.options.get("--repeat", 1))

    @cached_property
    def _document(self) -> Any:
        return json.loads(self.scenario.read_bytes())

    @cached_property
    def _resources(self) -> dict[str, Any]:
        return {body["uid"]: body for entry in self._document["resources"] for body in entry.values()}

    def outputs(self) -> list[str]:
        return [resource["dst"] for resource in self._resources.values() if resource.get("dst")]

    @property
    def updates_an_output(self) -> bool:
        """Whether a resource is loaded, changed and saved, so that the number of iterations shows in the outputs."""
        return any(
            one.get("src") and one.get("dst") and one.get("shader_access") == "readwrite"
            for one in self._resources.values()
        )

    def digest(self) -> str:
        """Of the scenario and all that it reads."""
        files = [self.scenario]
        for resource in self._resources.values():
            files += [self.scenario.parent / resource["src"]] if resource.get("src") else []
            for folder in resource.get("include_dirs", ()):
                files += sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return hashlib.sha256(b"".join(hashlib.sha256(f.read_bytes()).digest() for f in files)).hexdigest()

    def graphs(self) -> list[graphs.Graph]:
        """One for each data-graph pipeline, in the order of dispatch."""
        found = []
        for command in (body for entry in self._document["commands"] for body in entry.values()):
            if "graph_ref" in command:
                bound = (self._resources.get(b.get("resource_ref"), {}) for b in command.get("bindings", ()))
                shapes = [tensor["dims"] for tensor in bound if "?" not in tensor.get("dims", "?")]
                shape = max(shapes, key=math.prod, default=[1])
                found += graphs.read(
                    self.scenario.parent / self._resources[command["graph_ref"]]["src"], shape
                )
        return found
