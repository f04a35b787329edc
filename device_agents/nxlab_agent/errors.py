"""All errors have one root. Policy reads its fields, never its text."""

from enum import StrEnum


class Fault(StrEnum):
    """Each error says whose fault it is."""

    INPUT = "input"
    WORKLOAD = "workload"
    DEVICE = "device"
    HOST = "host"
    LAB = "lab"


class LabError(Exception):
    """`message` names the thing, the cause and the cure; `code` is a short stable name such as `hang`."""

    def __init__(self, kind: Fault, code: str, message: str, *, needs_person: bool = False) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.message = message
        self.needs_person = needs_person


class InputError(LabError):
    def __init__(self, message: str, code: str = "bad-input") -> None:
        super().__init__(Fault.INPUT, code, message)


class CancelledError(LabError):
    def __init__(self) -> None:
        super().__init__(Fault.LAB, "cancelled", "Cancelled.")


def caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    """Says whether `error` is a `kind`, or wraps one at any depth."""
    return error is not None and (
        isinstance(error, kind) or caused_by(error.__cause__ or error.__context__, kind)
    )
