"""A virtual device whose first process runs under QEMU, as all of them do on an Arm machine."""

import io
import tarfile
from pathlib import Path

import pytest

from nxlab.fleet.virtual.containers import CAPABILITIES
from support.images import built, lab_images
from support.needs import program
from support.virtual import wait_until


@pytest.mark.docker
@pytest.mark.long  # for Debian's qemu-user-static, which is large
def test_it_boots_under_qemu_and_names_its_processes():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(Path(program("qemu-x86_64-static")).resolve(), "qemu")
    client, image = lab_images().client, built("virtual-device").tag
    container = client.containers.create(
        image,
        ["/qemu", *client.images.get(image).attrs["Config"]["Cmd"]],
        environment={"NXLAB_DEVICE_SERIAL": "emulated"},
        network_mode="none",
        cap_drop=["ALL"],
        cap_add=CAPABILITIES,
        tmpfs={"/sys/class": "size=1m,mode=755"},
    )

    def is_ready():
        container.reload()
        assert container.status == "running", container.logs().decode()
        return container.exec_run(["devicectl", "ready"]).exit_code == 0

    try:
        container.put_archive("/", packed.getvalue())
        container.start()
        wait_until(is_ready)
        assert container.exec_run(["/system/bin/pidof", "zygote64"]).output == b"1\n"
    finally:
        container.remove(v=True, force=True)
