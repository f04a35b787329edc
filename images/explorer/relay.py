"""Starts Model Explorer on the container's own loopback and relays the coordinator's requests to it."""

import http.client
import importlib.util
import json
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import worker_channel
from model_explorer import server

HOST, PORT = "127.0.0.1", 8765
EXECUTORCH = "executorch_extension_model_explorer"  # it loads the other two itself
LIGHT = ["tosa_adapter_model_explorer", "vgf_adapter_model_explorer"]

Json = dict[str, Any]


def relay(method: str, path: str, kind: str | None, body: bytes) -> worker_channel.Message:
    if path.startswith("/apistream/"):  # an endless stream of "reload" events; 204 tells the page to give up
        return {"status": 204, "type": "text/plain"}, b""
    connection = http.client.HTTPConnection(HOST, PORT)
    try:
        connection.request(method, path, body or None, {"Content-Type": kind} if kind else {})
        reply = connection.getresponse()
        return {"status": reply.status, "type": reply.getheader("Content-Type", "text/plain")}, reply.read()
    except (ValueError, http.client.HTTPException) as error:
        return {"status": 400, "type": "text/plain"}, str(error).encode()
    finally:
        connection.close()


def command(**fields: Any) -> Json:
    _, body = relay("POST", "/apipost/v1/send_command", "application/json", json.dumps(fields).encode())
    reply: Json = json.loads(body)
    return reply


def graphs_of(path: str) -> tuple[str, list[Json]]:
    """The adapter's id, and its collections of graphs."""
    extensions = json.loads(relay("GET", "/api/v1/get_extensions", None, b"")[1])
    suffix = Path(path).suffix[1:]
    adapters = [one["id"] for one in extensions if one["type"] == "adapter" and suffix in one["fileExts"]]
    if not adapters:
        raise RuntimeError(f"the adapter for .{suffix} files did not load")
    reply = command(
        cmdId="convert", extensionId=adapters[0], modelPath=path, settings={}, deleteAfterConversion=False
    )
    collections = reply.get("graphCollections") or [{"label": "", "graphs": reply.get("graphs")}]
    if reply.get("error") or not collections[0]["graphs"]:
        raise ValueError(reply.get("error") or "it holds no graph")
    return adapters[0], collections


def convert(path: str) -> Json:
    try:
        adapter, collections = graphs_of(path)
    except ValueError as error:
        return {"error": str(error)}
    graph = collections[0]["graphs"][0]
    labels = {node["id"]: node["label"] for node in graph["nodes"]}
    name, label = Path(path).name, collections[0]["label"]
    title = f"{name} ({label})" if label else name  # as the page forms it
    return {"adapter": adapter, "collection": title, "graph": graph["id"], "labels": labels}


def etdump_overlays(etdump: str, record: str) -> Json:
    """Model Explorer takes an ETDump only from its page, so its provider is run here for each graph."""
    overlays: dict[str, Json] = {}
    error = "it holds no timings"
    for graph in (graph for collection in graphs_of(record)[1] for graph in collection["graphs"]):
        reply = command(
            cmdId="run",
            extensionId="etdump_data_provider",
            modelPath=record,
            graphId=graph["id"],
            graph=graph,
            configValues={"etdump_path": etdump},
        )
        error = reply.get("error") or error
        for data in reply.get("result") or []:
            overlays.setdefault(data["name"], {})[graph["id"]] = without_nulls(data)
    return {"overlays": list(overlays.values()), "error": error}


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def keep(data: Json) -> Json:
    with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as file:
        json.dump(data, file)
    return {"path": file.name}


def handle(request: Json, body: bytes) -> worker_channel.Message:
    if "convert" in request:
        return convert(request["convert"]), b""
    if "etdump" in request:
        return etdump_overlays(request["etdump"], request["record"]), b""
    if "keep" in request:
        return keep(request["keep"]), b""
    return relay(request["method"], request["path"], request["type"], body)


def start() -> Callable[[Json, bytes], worker_channel.Message]:
    extensions = [EXECUTORCH] if importlib.util.find_spec(EXECUTORCH) else LIGHT
    options = {"extensions": extensions, "no_open_in_browser": True, "skip_health_check": True}
    thread = threading.Thread(target=server.start, args=(HOST, PORT), kwargs=options, daemon=True)
    thread.start()
    while thread.is_alive():
        try:
            relay("GET", "/check_health", None, b"")
        except ConnectionError:
            time.sleep(0.1)
        else:
            return handle
    raise SystemExit("Model Explorer did not start")


if __name__ == "__main__":
    worker_channel.serve(start)
