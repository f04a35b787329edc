"""The runner's foreground service: a thread for each start, and the real one's log lines."""

import json
import os
import signal
import socket
import threading
import time
import traceback
from dataclasses import replace

from virtual_device.app import layer, profiles, runner, scripted, spoil
from virtual_device.app.order import Channel, Order, RunError, Script
from virtual_device.app.workload import Workload
from virtual_device.layout import PACKAGE

_LAYER_SLOWDOWN = 1.5
_MAX_ORDER_BYTES = 128 * 1024


def serve(connection: socket.socket) -> None:
    channel, layers = Channel(connection), None
    connection.send(b"+")
    for line in connection.makefile("rb"):
        order = Order(**json.loads(line))
        layers = order.layers if layers is None else layers  # Android reads them when the process starts
        threading.Thread(target=_start, args=(channel, replace(order, layers=layers)), daemon=True).start()


def run_program(connection: socket.socket) -> None:
    """The plain executable: one launch, and no service around it."""
    order = Order(**json.loads(connection.recv(_MAX_ORDER_BYTES)))
    channel = Channel(connection, order.program)
    channel.send("end", order.number, "failed" if _run(channel, order) else "passed")


def _start(channel: Channel, order: Order) -> None:
    for argument in order.arguments:
        channel.log("I", "ScenarioService", f"arg={argument}")
    channel.log("I", "ScenarioService", "calling runScenarioRunner")
    channel.log("I", "ScenarioRunner", f"Starting Scenario Runner with {len(order.arguments) + 1} arguments")
    try:
        code = _run(channel, order)
    except Exception:
        channel.send("end", order.number, "exception")
        channel.log("E", "ScenarioService", f"runScenarioRunner failed\n{traceback.format_exc()}")
    else:
        channel.send("end", order.number, "failed" if code else "passed")
        if "lose-exit-line" not in order.faults:  # liblog drops a line when logd is busy
            channel.log("I", "ScenarioService", f"native exit code={code}")
    channel.log("I", "ScenarioService", "stopping service")


def _run(channel: Channel, order: Order) -> int:
    if {"-h", "--help", "-v", "--version"} & set(order.arguments):
        os._exit(0)  # the argument parser ends the whole process
    capture, workload, code = None, Workload(order.arguments), 0
    try:
        if "no-nx" in order.faults:
            raise RunError("vk::PhysicalDevice::createDevice: ErrorExtensionNotPresent")
        if loaded := layer.load(channel, order):
            channel.send("layer", order.number)
            capture = layer.begin_capture(channel, order)
        if "hang" in order.faults:
            threading.Event().wait()
        if "killed" in order.faults:
            raise runner.CrashError(signal.SIGKILL)
        if "crash" in order.faults:
            raise runner.CrashError(signal.SIGSEGV)
        _execute(channel, order, workload, order.slowdown * (_LAYER_SLOWDOWN if loaded else 1))
        if capture:
            capture.record(workload.graphs(), workload.repeat)
    except runner.CrashError as crash:
        _die(channel, crash.number)
    except (RunError, OSError) as error:
        if str(error):
            channel.log("E", "ScenarioRunner", f"[Scenario-Runner] ERROR: {error}")
        code = -1
    if capture:
        capture.finish()
    return code


def _execute(channel: Channel, order: Order, workload: Workload, slowdown: float) -> None:
    if order.script:
        scripted.play(channel, order, Script.parse(order.script), workload, slowdown)
    else:
        runner.run(channel, order.arguments)
        if slowdown != 1 and workload.profiling:
            time.sleep(max(0.0, profiles.stretch(workload.profiling, slowdown)))
    if "ramp" in order.faults and workload.profiling:
        profiles.ramp(workload.profiling)
    if "wrong-output" in order.faults:
        for name in workload.outputs():
            spoil.in_place(workload.output_folder / name)


def _die(channel: Channel, number: signal.Signals) -> None:
    """A native crash: no exit line, only the crash buffer's. A kill leaves not even those."""
    channel.send("signal", number.value)
    if number == signal.SIGKILL:
        os.kill(os.getpid(), number)
    pid, tid, what = os.getpid(), threading.get_native_id(), f"signal {number.value} ({number.name})"
    channel.log(
        "F", "libc", f"Fatal {what}, code 1 in tid {tid} (Thread-2), pid {pid} ({PACKAGE[-15:]})", "crash"
    )
    report = ["*** " * 15 + "***", f"pid: {pid}, tid: {tid}, name: Thread-2  >>> {PACKAGE} <<<", what]
    channel.log("F", "DEBUG", "\n".join(report), "crash")
    os.kill(pid, signal.SIGKILL)
