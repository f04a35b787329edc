"""Prints this environment's Vulkan devices as JSON. A process of its own, since a bad driver can crash."""

import ctypes
import json
import struct

_INSTANCE_CREATE_INFO = 1
_SHADER_FLOAT64 = 39  # its place in VkPhysicalDeviceFeatures
_MAX_DEVICES = 32
_VULKAN_1_0 = 1 << 22


def _version(packed: int) -> str:
    return f"{packed >> 22}.{packed >> 12 & 0x3FF}.{packed & 0xFFF}"


def devices() -> list[dict[str, object]]:
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(_MAX_DEVICES)
    handles = (ctypes.c_void_p * _MAX_DEVICES)()
    request = (ctypes.c_uint32 * 16)(_INSTANCE_CREATE_INFO)
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)) < 0:
        return []
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return []
    loader = ctypes.c_uint32(_VULKAN_1_0)
    if hasattr(vulkan, "vkEnumerateInstanceVersion"):  # Vulkan 1.0 has none
        vulkan.vkEnumerateInstanceVersion(ctypes.byref(loader))
    found = []
    for handle in map(ctypes.c_void_p, handles[: count.value]):
        properties, features = ctypes.create_string_buffer(2048), (ctypes.c_uint32 * 64)()
        vulkan.vkGetPhysicalDeviceProperties(handle, properties)
        vulkan.vkGetPhysicalDeviceFeatures(handle, features)
        api, driver, _, _, _, name = struct.unpack_from("5I256s", properties.raw)
        found.append(
            {
                "name": name.partition(b"\0")[0].decode(errors="replace"),
                "driver": f"Vulkan {_version(api)}, driver {driver:#x}",
                "float64": bool(features[_SHADER_FLOAT64]),
                "loader": _version(loader.value),
            }
        )
    return found


if __name__ == "__main__":
    print(f"\n{json.dumps(devices())}")
