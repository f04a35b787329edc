"""`logcat` and `log`."""

import getopt
import os
import re
import select
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from virtual_device.call import Call, CommandError
from virtual_device.layout import APP_UID
from virtual_device.logs import BUFFERS, Entry, Log

_PRIORITIES = "VDIWEFS"
_DEFAULT_BUFFERS = ("main", "system", "crash", "kernel")
_LONG_OPTIONS = ["buffer=", "clear", "dividers", "format=", "max-count=", "pid=", "regex=", "uid="]
_FORMATS = {
    "brief": "{priority}/{tag:<8}({uid}{pid:5}): {text}",
    "process": "{priority}({uid}{pid:5}) {text}  ({tag})",
    "raw": "{text}",
    "tag": "{priority}/{tag:<8}: {text}",
    "thread": "{priority}({uid}{pid:5}:{tid:5}) {text}",
    "threadtime": "{time} {uid}{pid:5} {tid:5} {priority} {tag:<8}: {text}",
    "time": "{time} {priority}/{tag:<8}({uid}{pid:5}): {text}",
}
_MODIFIERS = {"UTC", "epoch", "nsec", "printable", "uid", "usec", "year"}


def _refuse(text: str) -> CommandError:
    return CommandError(f"logcat: {text}", 1)


def _count(option: str, text: str) -> int:
    if not text.isdecimal():
        raise _refuse(f"{option} '{text}' isn't a number.")
    return int(text)


def _time_ns(option: str, text: str) -> int:
    whole, dot, fraction = text.partition(".")
    try:
        if not dot:
            raise ValueError
        if whole.isdecimal():
            seconds = int(whole)
        else:
            dated = whole if whole.count("-") == 2 else f"{time.gmtime().tm_year}-{whole}"
            seconds = int(datetime.fromisoformat(dated).replace(tzinfo=UTC).timestamp())
        return seconds * 10**9 + int(fraction[:9].ljust(9, "0"))
    except ValueError:
        raise _refuse(f"{option} '{text}' not in time format.") from None


class _Request:
    def __init__(self, words: list[str]) -> None:
        try:
            options, filters = getopt.gnu_getopt(words, "b:cde:gm:st:v:DG:T:", _LONG_OPTIONS)
        except getopt.GetoptError as error:
            raise _refuse(f"Unknown option '{error.opt}'.") from None
        self.buffers: list[str] = []
        self.levels = {"*": "V"}
        self.format = "threadtime"
        self.modifiers: set[str] = set()
        self.follow = True
        self.since_ns = self.tail = self.limit = 0
        self.pid: int | None = None
        self.uids: list[int] = []
        self.regex = re.compile("")
        self.upkeep: list[tuple[str, str]] = []
        for option, value in options:
            self._take(option, value)
        self.buffers = self.buffers or list(_DEFAULT_BUFFERS)
        for rule in " ".join(filters).replace(",", " ").split():
            tag, colon, level = rule.partition(":")
            level = level.upper() if colon else "D" if tag == "*" else "V"
            if not tag or len(level) != 1 or level not in _PRIORITIES:
                raise _refuse(f"Invalid filter expression '{rule}'.")
            self.levels[tag] = level

    def _take(self, option: str, value: str) -> None:
        match option:
            case "-b" | "--buffer":
                for name in value.split(","):
                    if name not in (*BUFFERS, "all", "default"):
                        raise _refuse(f"Unknown -b buffer '{name}'.")
                    self.buffers += {"all": BUFFERS, "default": _DEFAULT_BUFFERS}.get(name, [name])
            case "-v" | "--format":
                for name in value.split(","):
                    if name not in (*_FORMATS, *_MODIFIERS):
                        raise _refuse(f"Invalid parameter '{name}' to -v.")
                    self.format = name if name in _FORMATS else self.format
                    self.modifiers.add(name)
            case "-t" | "-T":
                self.follow = self.follow and option == "-T"
                if value.isdecimal():
                    self.tail = max(1, int(value))
                else:
                    self.since_ns = _time_ns(option, value)
            case "-d":
                self.follow = False
            case "-s":
                self.levels["*"] = "S"
            case "-e" | "--regex":
                self.regex = re.compile(value)
            case "-m" | "--max-count":
                self.limit = _count(option, value)
            case "--pid":
                self.pid = _count(option, value)
            case "--uid":
                self.uids = [_count(option, uid) for uid in value.split(",")]
            case "-c" | "--clear" | "-g" | "-G":
                self.upkeep.append((option, value))

    def logd_sends(self, entry: Entry) -> bool:
        return (
            entry.buffer in self.buffers and entry.time_ns >= self.since_ns and self.pid in (None, entry.pid)
        )

    def shows(self, entry: Entry) -> bool:
        least = self.levels.get(entry.tag, self.levels["*"])
        return (
            _PRIORITIES.index(entry.priority) >= _PRIORITIES.index(least)
            and (not self.uids or entry.uid in self.uids)
            and bool(self.regex.search(entry.text))
        )

    def lines(self, entry: Entry) -> list[str]:
        seconds, nanoseconds = divmod(entry.time_ns, 10**9)
        pattern = ("%Y-" if "year" in self.modifiers else "") + "%m-%d %H:%M:%S"
        stamp = f"{seconds:19}" if "epoch" in self.modifiers else time.strftime(pattern, time.gmtime(seconds))
        digits = 9 if "nsec" in self.modifiers else 6 if "usec" in self.modifiers else 3
        stamp += f".{nanoseconds:09}"[: digits + 1] + (" +0000" if "UTC" in self.modifiers else "")
        uid = f"{entry.uid:5}{' ' if self.format == 'threadtime' else ':'}" if "uid" in self.modifiers else ""
        fields = {**entry._asdict(), "time": stamp, "uid": uid}
        return [_FORMATS[self.format].format_map({**fields, "text": text}) for text in entry.text.split("\n")]


def _keep_up(log: Log, call: Call, request: _Request) -> None:
    for option, value in request.upkeep:
        for buffer in request.buffers:
            if option == "-g":
                call.print(
                    f"{buffer}: ring buffer is {log.capacity[buffer] // 1024} KiB "
                    f"({log.used[buffer] // 1024} KiB consumed), max entry is 5120 B, max payload is 4068 B"
                )
            elif option != "-G":
                log.clear(buffer)
            elif size := re.fullmatch(r"(\d+)([KM]?)", value.upper()):
                log.capacity[buffer] = int(size[1]) * {"": 1, "K": 1024, "M": 1024**2}[size[2]]
            else:
                raise _refuse("-G must be specified as <num><multiplier>.")


def logcat(log: Log, call: Call, words: list[str]) -> None:
    request = _Request(words)
    if request.upkeep:
        _keep_up(log, call, request)
        return
    begun: set[str] = set()
    shown = 0

    def show(entries: Iterable[Entry]) -> bool:
        """Whether there is room for more."""
        nonlocal shown
        for entry in entries:
            if request.shows(entry) and (call.uid != APP_UID or entry.uid == APP_UID):
                divider = [] if entry.buffer in begun else [f"--------- beginning of {entry.buffer}"]
                begun.add(entry.buffer)
                call.print("\n".join([*divider, *request.lines(entry)]))
                if (shown := shown + 1) == request.limit:
                    return False
        return True

    with log.read() as reader:
        more = show(list(filter(request.logd_sends, reader.replay))[-request.tail :]) and request.follow
        caller = call.connection.fileno()
        while more and caller not in select.select([caller, reader.ready], [], [])[0]:
            os.eventfd_read(reader.ready)
            more = show(
                filter(request.logd_sends, [reader.waiting.popleft() for _ in range(len(reader.waiting))])
            )


def write(log: Log, call: Call, words: list[str]) -> None:
    try:
        options, text = getopt.getopt(words, "b:p:t:")
    except getopt.GetoptError as error:
        raise CommandError(f"log: Unknown option '{error.opt}'", 1) from None
    chosen = {"-b": "main", "-p": "i", "-t": "log", **dict(options)}
    priority = chosen["-p"][:1].upper()
    if chosen["-b"] not in BUFFERS or not priority or priority not in _PRIORITIES[:-1]:
        raise CommandError("log: bad -b or -p", 1)
    log.write(chosen["-b"], priority, chosen["-t"], " ".join(text), call.uid, call.pid, call.pid)
