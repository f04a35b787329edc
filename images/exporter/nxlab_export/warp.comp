// torch.nn.functional.grid_sample, for tensors in NHWC. warp_shader.py puts the version and the capitals in front.
// It reads tensors and blends in float32: a sampler has at most 4 channels, and may blend with 8-bit weights.
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#define BILINEAR 0
#define NEAREST 1
#define BICUBIC 2
#define ZEROS 0
#define BORDER 1
#define REFLECTION 2
#define TAPS (MODE == NEAREST ? 1 : MODE == BILINEAR ? 2 : 4)

layout(local_size_x = GROUP, local_size_y = GROUP) in;
layout(set = 0, binding = 0) readonly uniform tensorARM<IMAGE_TYPE, 4> image;
layout(set = 0, binding = 1) readonly uniform tensorARM<GRID_TYPE, 4> grid;
layout(set = 0, binding = 2) writeonly uniform tensorARM<RESULT_TYPE, 4> result;

// Gives the place, in pixels, that the grid names along one axis.
float place(uvec3 at, uint axis, int size) {
    GRID_TYPE stored;
    tensorReadARM(grid, uint[](at.z, at.y, at.x, axis), stored);
    precise float unit = (float(stored) - GRID_ZERO_POINT) * GRID_SCALE + 1.0;
    precise float pixels = ALIGN_CORNERS == 1 ? unit * (float(size - 1) / 2.0) : unit * (float(size) / 2.0) - 0.5;
    return pixels;
}

float padded(float x, int size) {
#if PADDING == REFLECTION
    float edge = ALIGN_CORNERS == 1 ? 0.0 : -0.5;
    float span = float(size - ALIGN_CORNERS);
    float rest = span > 0.0 ? mod(abs(x - edge), 2.0 * span) : 0.0;
    x = edge + min(rest, 2.0 * span - rest);
#endif
#if PADDING == ZEROS
    return clamp(x, -1.0, float(size));  // still outside, and now within an int
#else
    return clamp(x, 0.0, float(size - 1));
#endif
}

// Keys' kernel with a = -0.75, as in PyTorch.
float cubic(float away) {
    if (away <= 1.0) return (1.25 * away - 2.25) * away * away + 1.0;
    return ((-0.75 * away + 3.75) * away - 6.0) * away + 3.0;
}

// Gives the pixels that are blended along one axis, and their weights.
void taps(float x, int size, out int pixels[TAPS], out float weights[TAPS]) {
#if MODE != BICUBIC
    x = padded(x, size);
#endif
    for (int tap = 0; tap < TAPS; ++tap) {
#if MODE == NEAREST
        float pixel = roundEven(x);
        weights[tap] = 1.0;
#elif MODE == BILINEAR
        float pixel = floor(x) + float(tap);
        weights[tap] = 1.0 - abs(x - pixel);
#else
        float pixel = floor(x) + float(tap - 1);
        weights[tap] = cubic(abs(x - pixel));
        pixel = round(padded(pixel, size));
#endif
        pixels[tap] = int(pixel);
    }
}

void main() {
    uvec3 at = gl_GlobalInvocationID;
    if (at.x >= RESULT_WIDTH || at.y >= RESULT_HEIGHT) return;
    int columns[TAPS], rows[TAPS];
    float across[TAPS], down[TAPS];
    taps(place(at, 0u, IMAGE_WIDTH), IMAGE_WIDTH, columns, across);
    taps(place(at, 1u, IMAGE_HEIGHT), IMAGE_HEIGHT, rows, down);
    for (uint channel = 0u; channel < CHANNELS; ++channel) {
        float sum = 0.0;
        for (int y = 0; y < TAPS; ++y) {
            for (int x = 0; x < TAPS; ++x) {
                if (rows[y] < 0 || rows[y] >= IMAGE_HEIGHT || columns[x] < 0 || columns[x] >= IMAGE_WIDTH) continue;
                IMAGE_TYPE stored;
                tensorReadARM(image, uint[](at.z, uint(rows[y]), uint(columns[x]), channel), stored);
                sum += down[y] * across[x] * (float(stored) - IMAGE_ZERO_POINT);
            }
        }
        sum *= IMAGE_SCALE / RESULT_SCALE;
#ifdef RESULT_LEAST
        sum = clamp(roundEven(sum) + RESULT_ZERO_POINT, RESULT_LEAST, RESULT_MOST);
#endif
        tensorWriteARM(result, uint[](at.z, at.y, at.x, channel), RESULT_TYPE(sum));
    }
}
