"""Each stated limit is well above what users bring. Past one, the refusal is quick and names it."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# Uploads.
MAX_FILE_BYTES = 8 * GIB
MAX_WORKLOAD_BYTES = 16 * GIB
MAX_FILES = 10_000
MAX_PATH_CHARS = 512
MAX_NAME_BYTES = 255  # one part of a path, as on Android's file systems
MAX_PATH_DEPTH = 32

# What is parsed in memory.
MAX_JSON_BYTES = 16 * MIB  # a scenario, or the body of a request
MAX_TEXT_BYTES = 1 * MIB  # a TOML file
MAX_SHADER_BYTES = 16 * MIB  # with its includes
MAX_ALL_SHADERS_BYTES = 256 * MIB
MAX_NESTING = 64
MAX_PROFILE_BYTES = 512 * MIB  # the runner's timings of one launch

# Tensors and images.
MAX_RANK = 32
MAX_GENERATED_BYTES = 2 * GIB  # of the seeded inputs that the lab makes for one workload
MAX_IMAGE_PIXELS = 8192 * 8192  # of a .png, which is decoded whole

# Data sets.
MAX_SAMPLES = 100_000
MAX_DATASET_BYTES = 16 * GIB  # unpacked; also of the outputs that a device sends back for it

# Jobs.
MAX_LAUNCHES = 1_000
MAX_THREADS = 1024
MAX_ITERATIONS = 100_000  # in one launch, warm-up included
MAX_CAPTURED_DISPATCHES = 1_000
MAX_TIMEOUT_S = 24 * 3600
MAX_SUSTAIN_S = 4 * 3600
MAX_SELECTOR_CHARS = 1_000
MAX_JOBS_PER_NIGHT = 1_000

# Requests of one caller: a steady rate, and a burst that lets the largest workload through at once.
MAX_REQUESTS_PER_S = 200
MAX_REQUEST_BURST = 2 * MAX_FILES


def in_units(size_bytes: int) -> str:
    """Writes a size as messages show it."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.4g} {name}"
    return f"{size_bytes} bytes"
