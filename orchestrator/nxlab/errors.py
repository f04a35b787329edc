"""The lab's errors are defined in the agent, which may not import this package."""

from nxlab_agent.errors import CancelledError, Fault, InputError, LabError

__all__ = ["CancelledError", "Fault", "InputError", "LabError"]
