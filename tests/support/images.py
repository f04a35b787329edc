"""The real images, built on first use and shared by all tests."""

import contextlib
import functools
import tempfile
from pathlib import Path

from docker.errors import NotFound

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.runners.compilation import cache_volume


@functools.cache
def lab_images():
    return Images(BuildSettings(), Path(tempfile.gettempdir()) / "nxlab-test-image-logs")


def built(name):
    """The image, with any build's lines in the test's captured output."""
    return lab_images().ensure(name, print)


def remove_build_cache(state_dir):
    with contextlib.suppress(NotFound):
        lab_images().client.api.remove_volume(cache_volume(state_dir))
