"""Speaks HTTP to a lab, and turns every failure into a LabError."""

import json
import os
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from nxlab import __version__
from nxlab.client import private
from nxlab.documents.convert import error_from
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import Home, require_lab
from nxlab.names import is_loopback
from nxlab_agent.errors import caused_by

Progress = Callable[[str], None]
T = TypeVar("T")

# How long a call rides out a restart of the lab.
SEND_PATIENCE_S = 5
FOLLOW_PATIENCE_S = 120

_TIMEOUT = httpx.Timeout(300, connect=10)
_PASSING = ("unreachable", "database-away", "too-many-requests")


def route(*parts: str) -> str:
    """Builds a route in which each part, even a user's text, stays one segment."""
    if slashed := next((part for part in parts if "/" in part), None):
        raise InputError(
            f"Nothing in the lab is named {slashed!r}: no id or name holds a slash.", "not-found"
        )
    return "/" + "/".join(
        quote(part, safe="", errors="replace").replace(".", "%2E") or "%20" for part in parts
    )


class Transport:
    def __init__(
        self, url: str | None, token: str | None, home: Home, on_notice: Progress, *, plain_http: bool = False
    ) -> None:
        self.home = None if url else home
        self.location = url or str(home.root)
        self._on_notice = on_notice
        self._checked = False
        if not url:
            if sys.platform == "win32":
                raise InputError(
                    "A lab cannot run on Windows. Set NXLAB_URL and NXLAB_TOKEN to use a remote one."
                )
            require_lab()
            # No TLS on a private socket, so no time is spent on loading certificates.
            transport = httpx.HTTPTransport(uds=str(home.socket()), verify=False)
            self._http = httpx.Client(transport=transport, base_url="http://nxlab/api/v1", timeout=_TIMEOUT)
            return
        if not (token or "").isascii() or not (token or "").strip().isprintable():
            raise InputError("NXLAB_TOKEN holds characters that no token has. Copy it again.")
        headers = {"Authorization": f"Bearer {token.strip()}"} if token and token.strip() else {}
        try:
            if (address := httpx.URL(url)).scheme not in ("http", "https"):
                raise httpx.InvalidURL("it does not start with http:// or https://")
            is_plain, is_local = address.scheme == "http", is_loopback(address.host)
            if is_plain and not (is_local or plain_http):
                raise InputError(
                    f"The token would cross the network to {address.host} in the clear. Use an https:// address."
                    " On a network that you trust, set NXLAB_PLAIN_HTTP=1, or give Client(plain_http=True).",
                    "plain-http",
                )
            self._http = httpx.Client(
                base_url=url.rstrip("/") + "/api/v1",
                headers=headers,
                timeout=_TIMEOUT,
                # A proxy would carry what is meant for loopback across the network.
                trust_env=plain_http or not is_plain,
            )
        except httpx.InvalidURL as error:
            raise InputError(f"NXLAB_URL is {url!r}: {error}. Write it as https://HOST:PORT.") from error
        except ValueError:
            raise InputError(
                "ALL_PROXY, HTTPS_PROXY or HTTP_PROXY names a kind of proxy that nxlab cannot use."
                " Write it with http://, https:// or socks5://, or unset it."
            ) from None

    def close(self) -> None:
        self._http.close()

    def accept_outdated(self) -> None:
        """Keeps a private coordinator from being replaced because lab.toml or nxlab has changed."""
        self._checked = True

    def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        params = {
            key: value if isinstance(value, list) else str(value)
            for key, value in query.items()
            if value is not None
        }
        with self.open(method, path, params=params, **_json(body)) as response:
            return self._parsed(response.read())

    def post_once(self, path: str, body: dict[str, Any], request_id: str | None = None) -> Any:
        """The lab deduplicates by request id, so the request is safe to repeat."""
        named = {**body, "request_id": request_id or os.urandom(16).hex()}
        return self.patiently(lambda: self.call("POST", path, named), SEND_PATIENCE_S)

    def call_streaming(self, path: str, body: object, progress: Progress | None) -> Any:
        with self.open("POST", path, **_json(body)) as response:
            for line in response.iter_lines():
                message = self._parsed(line)
                if "error" in message:
                    raise error_from(message["error"])
                if "result" in message:
                    return message["result"]
                if progress and "progress" in message:
                    progress(message["progress"])
        raise self._unreachable("it stopped before it had answered")

    @contextmanager
    def open(self, method: str, path: str, **more: Any) -> Iterator[httpx.Response]:
        self._ensure_running()
        try:
            with self._http.stream(method, path, **more) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            if caused_by(error, ssl.SSLCertVerificationError):
                raise InputError(
                    f"{self.location} has a certificate that is not trusted. Set SSL_CERT_FILE to its CA's."
                ) from error
            raise self._unreachable(str(error) or type(error).__name__) from error

    def patiently(self, action: Callable[[], T], patience_s: float) -> T:
        """Rides out a restart of the lab. Use it only for what is safe to repeat."""
        deadline = None
        while True:
            try:
                return action()
            except LabError as error:
                deadline = deadline or time.monotonic() + patience_s
                if error.code not in _PASSING or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def _ensure_running(self) -> None:
        if self.home is None:
            return
        first, self._checked = not self._checked, True
        if not private.is_running(self.home):
            private.start(self.home, self._on_notice)
        elif first:
            self._replace_if_outdated(self.home)

    def _replace_if_outdated(self, home: Home) -> None:
        info = self.patiently(lambda: self.call("GET", "/lab"), 10)
        if (info["version"], info["settings_digest"]) == (__version__, home.settings_digest()):
            return
        if info["private"] and not info["busy"]:
            self.call("POST", "/lab/stop")
            private.wait_until_stopped(home)
            private.start(home, self._on_notice)
        else:
            cure = (
                "`nxlab stop` applies the change; jobs resume."
                if info["private"]
                else "Restart `nxlab serve`."
            )
            self._on_notice(f"lab.toml or nxlab has changed since the coordinator started. {cure}")

    def _parsed(self, text: bytes | str) -> Any:
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"{self.location} does not answer as a lab does. Check NXLAB_URL.") from error

    def _refusal(self, response: httpx.Response) -> LabError:
        try:
            return error_from(json.loads(response.read())["error"])
        except (ValueError, KeyError, TypeError):
            return self._unreachable(f"it answered {response.status_code} {response.reason_phrase}")

    def _unreachable(self, why: str) -> LabError:
        cure = (
            f"{self.home.log} may say why."
            if self.home
            else "Check NXLAB_URL, and that `nxlab serve` is running."
        )
        return LabError(Fault.LAB, "unreachable", f"Cannot reach the lab at {self.location}: {why}. {cure}")


def unboxed(value: Any) -> object:
    """Returns a NumPy number as Python's own, for JSON."""
    if getattr(value, "ndim", None) != 0:
        raise TypeError(f"An argument is of the type {type(value).__name__}")
    return value.item()


def _json(body: object) -> dict[str, Any]:
    if body is None:
        return {}
    try:
        content = json.dumps(body, ensure_ascii=False, allow_nan=False, default=unboxed).encode()
    except TypeError as error:
        raise InputError(
            f"{error}. Give files and arrays to `subject`, and submit what it returns."
        ) from error
    except ValueError as error:
        raise InputError("An argument is not valid text, or not a finite number. Type it again.") from error
    return {"content": content, "headers": {"Content-Type": "application/json"}}
