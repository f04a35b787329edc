"""`nxlab runner build` builds from an uploaded checkout and registers the product."""

import contextlib
import threading
from pathlib import Path

from docker.errors import NotFound

from nxlab.containers.engine import engine_errors
from nxlab.containers.images import Images
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import RunnerBuild
from nxlab.documents.requests import RunnerBuildRequest
from nxlab.errors import CancelledError, InputError
from nxlab.names import check_name
from nxlab.runners import compilation, registry
from nxlab.runners.registry import store_layer
from nxlab.spec.options import UploadedFile
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab_agent.contract import Progress

_LAST_BUILD = "last-build"  # an empty file, whose time says when the compiler cache was last used


def build(
    database: Database,
    artifacts: Artifacts,
    images: Images,
    request: RunnerBuildRequest,
    progress: Progress,
    cancel: threading.Event,
) -> RunnerBuild:
    # A build can take hours, so all that can be refused is refused first.
    name, layer = request.get("name"), request.get("layer")
    if name:
        check_name("runner name", name)
    if layer:
        store_layer(artifacts.blobs, layer)
    source = artifacts.blobs.file(request["source"], "the source")
    artifacts.require_room()
    _state_folder(artifacts).mkdir(exist_ok=True)
    (_state_folder(artifacts) / _LAST_BUILD).touch()

    def report(line: str) -> None:
        if cancel.is_set():
            raise CancelledError
        progress(line)

    with artifacts.scratch() as scratch:
        built = compilation.build(
            images,
            source.path,
            request["image"],
            request["command"],
            request["artifact"],
            _state_folder(artifacts),
            out=scratch,
            sdk=request.get("sdk"),
            network=request.get("network", False),
            progress=report,
            cancel=cancel,
        )
        product: UploadedFile = {"name": built.path.name, "sha256": artifacts.blobs.put(built.path)}

    def register(chosen: str) -> None:
        registry.add(
            database,
            artifacts.blobs,
            chosen,
            product,
            layer,
            revision=request.get("revision"),
            image=built.image,
        )

    by_hash = f"runner-{product['sha256'][:8]}"
    try:
        register(name or by_hash)
    except InputError as error:
        if error.code != "conflict" or not name:
            raise
        register(by_hash)
        message = f"The runner {name!r} exists, with other files, so this build was registered as {by_hash}."
        raise InputError(message, "conflict") from error
    with database.read() as connection:
        runner = next(one for one in registry.documents(connection) if one["name"] == (name or by_hash))
    return {
        "schema_version": SCHEMA_VERSION,
        "runner": runner,
        "cache_hits": built.cache_hits,
        "cache_misses": built.cache_misses,
    }


def expire_cache(artifacts: Artifacts, images: Images, cutoff: float) -> None:
    """Removes the compiler cache's volume if no build has begun since `cutoff`. Docker refuses one in use."""
    last_build = _state_folder(artifacts) / _LAST_BUILD
    if last_build.exists() and last_build.stat().st_mtime < cutoff:
        with engine_errors("removing the compiler cache"), contextlib.suppress(NotFound):
            images.client.api.remove_volume(compilation.cache_volume(_state_folder(artifacts)))


def _state_folder(artifacts: Artifacts) -> Path:
    return artifacts.root / "runner-builds"
