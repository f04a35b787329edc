import contextlib
import uuid

import pytest

from nxlab.toolchains.images import BuildSettings, Images
from support.images import built


@pytest.fixture
def own_image(tmp_path):
    """Makes an image folder on the base, never built before, and removes the image afterwards."""
    made = []

    def make(steps, **settings):
        built("base")
        name = f"test-{uuid.uuid4().hex[:12]}"
        (tmp_path / name).mkdir()
        (tmp_path / name / "Dockerfile").write_text(f"ARG PARENT\nFROM ${{PARENT}}\n{steps} # {name}\n")
        made.append((Images(BuildSettings(**settings), tmp_path / "logs", {name: tmp_path / name}), name))
        return made[-1]

    yield make
    for images, name in made:
        for image in images.client.images.list(f"nxlab/{name}"):
            with contextlib.closing(images.client):
                image.remove()
