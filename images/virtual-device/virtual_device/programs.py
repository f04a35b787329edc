"""Scenario Runner as a plain executable. native/kernel.c sends it here, where the device's GPU is played."""

import json
import select
import signal
import socket
import time
from dataclasses import asdict, replace

from virtual_device import processes
from virtual_device.call import Call, CommandError
from virtual_device.device import Device
from virtual_device.layout import SHELL_UID

_MAX_MESSAGE_BYTES = 128 * 1024


def run(device: Device, call: Call, program: str, arguments: list[str]) -> None:
    """Ends with the runner's exit status, or with what a shell shows for the signal that killed it."""
    channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with channel:
        with device.lock:
            order, conditions = device.order(arguments, None)
            order = replace(order, program=program)
            pid = device.activity.start_program(theirs, order, conditions)
        outcome, status = "died", 128 + signal.SIGKILL
        try:
            channel.send(json.dumps(asdict(order)).encode())
            while call.connection not in select.select([channel, call.connection], [], [])[0]:
                match json.loads(channel.recv(_MAX_MESSAGE_BYTES) or "null"):
                    case ["log", tid, "crash", priority, tag, text]:
                        device.log.write("crash", priority, tag, text, SHELL_UID, call.pid, tid)
                    case ["log", _, _, priority, _, text]:
                        stamp = time.strftime("%Y-%m-%d %H:%M:%S,000")
                        (call.complain if priority == "E" else call.print)(f"{stamp} {text}")
                    case ["signal", number]:
                        status = 128 + number
                    case ["end", _, outcome]:
                        status = 0 if outcome == "passed" else 255
                        break
                    case None:
                        break
        finally:
            if outcome == "died":
                processes.kill(lambda process: pid in (process.pid, process.session))
            device.activity.end(order.number, outcome)
    if status:
        raise CommandError("", status)
