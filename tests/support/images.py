"""The real images, built on first use and shared by all tests."""

import functools
import tempfile
from pathlib import Path

from nxlab.toolchains.images import BuildSettings, Images


@functools.cache
def lab_images():
    return Images(BuildSettings(), Path(tempfile.gettempdir()) / "nxlab-test-image-logs")


def built(name):
    """The image, with any build's lines in the test's captured output."""
    return lab_images().ensure(name, print)
