"""Works in a fork, since lowering holds Python's lock and changes PyTorch's global state."""

import multiprocessing
import traceback
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def start(work: Callable[[], T]) -> Callable[[], T]:
    """Returns a function that waits for the result. Work that fails there is done again here, to raise its error."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)

    def run() -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not outlive a fork
        try:
            sender.send(work())
        except Exception:
            traceback.print_exc()

    forking.Process(target=run).start()
    sender.close()

    def result() -> T:
        try:
            found: T = receiver.recv()
        except EOFError:
            return work()
        return found

    return result
