"""Reads and writes program.json, which says what a workload's .pte takes, gives and is made of."""

import functools
import json
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from nxlab import limits
from nxlab.userfiles import load_json, validate
from nxlab.workloads.scenario import PROGRAM, SCENARIO, Scenario

PteBackend = Literal["cpu", "gpu", "nx+cpu", "portable"]
Dtype = Literal["bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]

_Text = Annotated[str, Field(min_length=1, max_length=1000)]
_FORMATS = {"b": "BOOL_ARM", "u": "UINT", "i": "SINT", "f": "SFLOAT"}


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ProgramTensor(_Part):
    uid: _Text
    file: _Text  # an input's values, or an output's name in outputs/ and expected/
    shape: Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=limits.MAX_RANK)]
    dtype: Dtype

    @property
    def format(self) -> str:
        dtype = np.dtype(self.dtype)
        return f"VK_FORMAT_R{8 * dtype.itemsize}_{_FORMATS[dtype.kind]}"


class SourceOperator(_Part):
    name: str
    location: str | None = None


class Instruction(_Part):
    """An instruction is a call of a delegate or of a CPU kernel. An ETDump knows it by its id alone."""

    id: int
    delegate: str | None = None
    vgf: _Text | None = None
    operators: list[SourceOperator] = []


class Program(_Part):
    backend: PteBackend
    pte: _Text = "model.pte"
    inputs: list[ProgramTensor]  # each tensor that `forward` takes, in its order
    outputs: Annotated[list[ProgramTensor], Field(min_length=1)]
    instructions: list[Instruction] = []
    threads: Annotated[int, Field(ge=1, le=limits.MAX_THREADS)] | None = None  # None leaves it to the runner
    stateful: bool = False  # it has buffers that one call leaves to the next

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        uids = [tensor.uid for tensor in (*self.inputs, *self.outputs)]
        if len(set(uids)) < len(uids):
            raise ValueError("Two tensors have the same uid")
        return self

    @classmethod
    def load(cls, path: Path, name: str = PROGRAM) -> "Program":
        return validate(load_json(path, name), cls, name)

    def canonical(self) -> bytes:
        return (json.dumps(self.model_dump(), indent=1, ensure_ascii=False) + "\n").encode()

    def as_scenario(self) -> Scenario:
        """Declares its tensors as a scenario would, so that inputs, expected values and ports are handled alike."""
        roles = (("src", "readonly", self.inputs), ("dst", "writeonly", self.outputs))
        tensors = [
            {"uid": one.uid, key: one.file, "dims": one.shape, "format": one.format, "shader_access": access}
            for key, access, tensors in roles
            for one in tensors
        ]
        resources = [{"tensor": fields} for fields in tensors]
        return Scenario({"resources": resources, "commands": [{"forward": {}}]}, PROGRAM)


@functools.lru_cache(maxsize=32)
def stored(path: Path) -> Program:
    """Reads a stored file, which is named by its content. The result is shared, so it must not be changed."""
    return Program.load(path)


def entry_of(files: Container[str]) -> str:
    """Names the file that describes an exported or a stored workload."""
    return PROGRAM if PROGRAM in files and SCENARIO not in files else SCENARIO
