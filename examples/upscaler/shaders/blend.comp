#version 460
#extension GL_GOOGLE_include_directive : require
#include "net.glsl"
#include "frames.glsl"
layout(set = 0, binding = 4) readonly uniform tensorARM<NET_OUTPUT_0_TYPE, 4> shares;
layout(set = 0, binding = 5, rgba8) writeonly uniform image2D upscaled;

void main() {
    ivec2 small = ivec2(gl_GlobalInvocationID.xy);
    if (small.x >= NET_OUTPUT_0_WIDTH || small.y >= NET_OUTPUT_0_HEIGHT) return;
    for (int corner = 0; corner < 4; corner++) {
        Pixel pixel = new_pixel(small, corner);
        NET_OUTPUT_0_TYPE share;
        tensorReadARM(shares, NET_OUTPUT_0_AT(small.x, small.y, corner), share);
        imageStore(upscaled, pixel.at, vec4(mix(pixel.earlier, pixel.current, NET_OUTPUT_0_TO_REAL(share)), 1.0));
    }
}
