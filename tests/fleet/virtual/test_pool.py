import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import InputError
from nxlab.fleet.virtual import containers
from nxlab.fleet.virtual.adb_process import AdbProcess
from nxlab.fleet.virtual.containers import CAPABILITIES
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab_agent.transport.adb import AdbServer
from support.images import built, lab_images
from support.virtual import Phone, wait_until

AF_VSOCK = 40
SOCKET_KINDS = """
import glob, os, sys
for path in glob.glob(f"/proc/{sys.argv[1]}/fd/*"):
    if os.readlink(path).startswith("socket:"):
        print(os.getxattr(path, "system.sockprotoname").decode().rstrip("\\0"))
"""


def test_an_unused_pool_needs_no_docker(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    pool = VirtualPool(tmp_path / "pool", Images(BuildSettings(), tmp_path))
    pool.reconnect()
    pool.down()
    assert (pool.adb_port(), pool.list()) == (None, [])
    with pytest.raises(InputError, match="nxlab virtual up"):
        pool.fault("virtual-1", "hot")
    with pytest.raises(InputError, match="1 to 128"):
        pool.up(0, print)
    with pytest.raises(InputError, match="cannot name a model"):
        pool.up(1, print, model="a\nb")


@pytest.mark.parametrize(
    "kind",
    ["tepid", "", "hot=1", "hot\n", "slow", "slow=0", "slow=nan", "slow=-2", "hot-after=0", "firmware=a b"],
)
def test_a_bad_fault_is_refused_with_the_list(kind):
    with pytest.raises(InputError, match=r"unplug, adbd-restart, .*slow=FACTOR"):
        containers.check_fault(kind)


@given(st.text("0123456789.-e", max_size=8))
def test_an_accepted_factor_is_a_positive_number(factor):
    try:
        containers.check_fault(f"slow={factor}")
    except InputError:
        assert factor not in ("1", "2", "0.5")
    else:
        assert 0 < float(factor) < 1000


@pytest.mark.docker
def test_adbd_never_asks_for_a_vsock_socket():
    """Under a rule that kills whoever does, so that no listener can open even if the guard has failed."""
    rule = {"names": ["socket"], "action": "SCMP_ACT_KILL_PROCESS"}
    rule["args"] = [{"index": 0, "value": AF_VSOCK, "op": "SCMP_CMP_EQ"}]
    container = lab_images().client.containers.run(
        built("virtual-device").id,
        detach=True,
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        cap_add=CAPABILITIES,
        environment={"NXLAB_DEVICE_SERIAL": "alone", "NXLAB_DEVICE_PREINSTALL": "0"},
        security_opt=[f"seccomp={json.dumps({'defaultAction': 'SCMP_ACT_ALLOW', 'syscalls': [rule]})}"],
    )
    try:
        wait_until(lambda: b"adbd started" in container.logs(), 60)
        wait_until(lambda: b":15B3 " in container.exec_run("cat /proc/net/tcp /proc/net/tcp6").output, 60)
        assert container.exec_run("devicectl ready").exit_code == 0
        snapshot = json.loads(container.exec_run("devicectl snapshot").output)
        assert (snapshot["properties"]["ro.serialno"], snapshot["apk_sha256"]) == ("alone", None)
    finally:
        container.remove(v=True, force=True)


@pytest.mark.docker
def test_a_device_holds_no_vsock_socket_and_is_published_on_loopback_only(pool):
    phone = Phone(pool, pool.list()[0])
    phone.fault("clear")
    kinds = set(phone.shell("/usr/bin/python3 - $PPID", SOCKET_KINDS.encode()).split())
    assert kinds & {"TCP", "TCPv6"} and all(kind.startswith(("TCP", "UNIX")) for kind in kinds), kinds

    docker = lab_images().client
    settings = docker.containers.get(phone.device.container_id).attrs["NetworkSettings"]
    assert settings["Ports"] == {
        "5555/tcp": [{"HostIp": "127.0.0.1", "HostPort": phone.serial.split(":")[1]}]
    }
    [network] = settings["Networks"]
    assert (
        docker.networks.get(network).attrs["Options"]["com.docker.network.bridge.enable_ip_masquerade"]
        == "false"
    )


@pytest.mark.docker
def test_the_life_of_a_pool(pool, tmp_path):
    docker = lab_images().client
    one, other = (VirtualPool(tmp_path, lab_images()) for _ in range(2))

    def online():
        listings = AdbServer.local("virtual", one.adb_port()).devices()
        return {each.serial for each in listings if each.state == "device"}

    try:
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(lambda each: each.up(1, print), (one, other))
        assert first == second == one.list()
        [g1] = one.up(1, print, model="Virtual-G1")
        assert one.up(2, print) == [*first, g1] and g1.name == "virtual-2"
        assert online() == {device.serial for device in one.list()}
        assert pool.list()[0].hardware_id != first[0].hardware_id and len(pool.list()) == 1

        server = AdbProcess(tmp_path)
        os.kill(server.pid(), signal.SIGKILL)
        wait_until(lambda: not server.pid())
        other.reconnect()
        assert len(online()) == 2

        Phone(one, g1).shell("settings put global kept 1")
        docker.api.stop(g1.container_id)
        wait_until(lambda: g1.serial not in online())
        one.reconnect()
        assert Phone(one, one.list()[1]).shell("settings get global kept") == "1"
    finally:
        one.down()
    assert (other.list(), other.adb_port(), AdbProcess(tmp_path).pid()) == ([], None, None)
    assert not docker.containers.list(all=True, filters={"id": g1.container_id})
    assert Phone(pool, pool.list()[0]).as_root("echo alive") == "alive"
