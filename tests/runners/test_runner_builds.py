import io
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import InputError, LabError
from nxlab.runners import compilation
from support.images import lab_images, remove_build_cache

PROJECT = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.25)
project(probe CXX)
find_package(Vulkan REQUIRED COMPONENTS glslc)
add_custom_command(OUTPUT noop.inc COMMAND Vulkan::glslc -mfmt=c ${PROJECT_SOURCE_DIR}/noop.comp -o noop.inc)
add_executable(probe main.cpp noop.inc)
target_include_directories(probe PRIVATE ${PROJECT_BINARY_DIR})
""",
    "noop.comp": "#version 450\nvoid main() {}\n",
    "src/real.cpp": """
#include <vulkan/vulkan_core.h>
const uint32_t shader[] =
#include "noop.inc"
;
int main() { return shader[0] == 0x07230203 && VK_SUCCESS == 0 ? 0 : 1; }
""",
    "build.sh": "#!/bin/sh -e\ncmake -G Ninja -B build .\ncmake --build build\nbuild/probe\n",
}


@pytest.fixture
def checkout(tmp_path):
    for name, text in PROJECT.items():
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "checkout" / name).write_text(text)
    (tmp_path / "checkout/build.sh").chmod(0o755)
    (tmp_path / "checkout/main.cpp").symlink_to("src/real.cpp")
    subprocess.run(["tar", "-cf", tmp_path / "checkout.tar", "-C", tmp_path / "checkout", "."], check=True)
    return tmp_path / "checkout.tar"


@pytest.fixture
def build(tmp_path, request):
    def build(source, command, glob, image="runner-native", **options):
        return compilation.build(
            lab_images(), source, image, command, glob, tmp_path / "state", out=tmp_path / "out", **options
        )

    yield build
    if request.node.get_closest_marker("docker"):
        remove_build_cache(tmp_path / "state")


@pytest.mark.docker
def test_a_second_build_of_a_cmake_project_hits_the_cache(build, checkout, tmp_path):
    first = build(checkout, ["./build.sh"], "**/probe", progress=print)
    assert (first.cache_hits, first.image) == (0, lab_images().tag("runner-native"))
    product = first.path.read_bytes()
    assert first.path.name == "probe" and product.startswith(b"\x7fELF")

    second = build(checkout, ["./build.sh"], "build/pro*")
    assert second.cache_hits >= 1 and second.cache_hits + second.cache_misses == first.cache_misses
    assert second.path.read_bytes() == product


@pytest.mark.docker
def test_the_command_gets_its_words_the_labs_key_and_the_sdk(build, checkout, tmp_path):
    (tmp_path / "sdk").mkdir(mode=0o755)
    (tmp_path / "sdk/version").write_text("34")
    word = "it's $(not) `run`"
    script = '! touch /cache/android-sdk/x && (printf %s "$0"; cat /cache/android-sdk/* $ANDROID_USER_HOME/*) >"a b"'
    product = build(checkout, ["sh", "-c", script, word], "a b", sdk=tmp_path / "sdk")
    assert (
        product.path.read_bytes() == f"{word}34".encode() + (tmp_path / "state/debug.keystore").read_bytes()
    )


@pytest.mark.docker
def test_only_a_build_with_a_network_is_given_the_labs_index(build, checkout, tmp_path):
    images = Images(BuildSettings(pip_index="https://me:secret@index.invalid"), tmp_path)
    command, lines = ["sh", "-c", "echo index=$PIP_INDEX_URL | tee seen"], []
    for network in (False, True):
        options = {"out": tmp_path, "network": network, "progress": lines.append}
        compilation.build(images, checkout, "runner-native", command, "seen", tmp_path / "state", **options)
    assert lines[-2:] == ["index=", "index=https://***@index.invalid"]


@pytest.mark.docker
def test_failures_say_what_went_wrong(build, checkout, tmp_path):
    with pytest.raises(LabError, match=r"(?s)exited with code 2 \(it had no network\).*no rule"):
        build(checkout, ["sh", "-c", "echo no rule; exit 2"], "*")
    with pytest.raises(InputError, match=r"matches 2 files \(main.cpp, src/real.cpp\)"):
        build(checkout, ["true"], "**/*.cpp")
    with pytest.raises(InputError, match="matches no file"):
        build(checkout, ["true"], "*.apk")
    with pytest.raises(InputError, match="no Android SDK at"):
        build(checkout, ["true"], "*.apk", sdk=tmp_path / "absent")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a", "/etc")], "points outside"),
        ([("d/a", "../../x")], "points outside"),
        ([("../a", None)], "leaves its folder"),
        ([("a", "."), ("a/b", None)], "uses the name 'a' twice"),
    ],
)
def test_a_source_that_reaches_outside_is_refused(build, tmp_path, members, message):
    with tarfile.open(tmp_path / "source.tar", "w") as archive:
        for name, target in members:
            member = tarfile.TarInfo(name)
            if target:
                member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match=message):
        build(tmp_path / "source.tar", ["true"], "*")


def test_a_source_that_is_missing_or_no_archive_is_named(build, checkout, tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        build(tmp_path / "absent", ["true"], "*")
    with pytest.raises(InputError, match="not a whole tar file"):
        build(tmp_path / "checkout/noop.comp", ["true"], "*")


def test_a_lab_has_one_private_key_even_if_two_builds_come_first(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        keys = set(pool.map(lambda _: compilation.debug_keystore(tmp_path).read_bytes(), range(3)))
    assert keys == {(tmp_path / "debug.keystore").read_bytes()}
    assert (tmp_path / "debug.keystore").stat().st_mode & 0o077 == 0


@pytest.mark.docker
@pytest.mark.long
def test_gradle_builds_a_jar_that_the_debug_key_signs(build, tmp_path):
    (tmp_path / "app/src/main/java").mkdir(parents=True)
    (tmp_path / "app/src/main/java/Main.java").write_text("record Main(int java17) {}")
    (tmp_path / "app/build.gradle").write_text("plugins { id 'java' }")
    sign = "jarsigner -keystore $ANDROID_USER_HOME/debug.keystore -storepass android build/libs/*.jar androiddebugkey"
    command = ["sh", "-ec", f"gradle --offline --no-daemon jar; {sign}"]
    source = Path(shutil.make_archive(tmp_path / "app", "tar", tmp_path / "app"))
    product = build(source, command, "build/libs/*.jar", image="runner-android", progress=print)
    assert (
        b"Main.class" in product.path.read_bytes() and b"META-INF/ANDROIDD.RSA" in product.path.read_bytes()
    )
