#version 460
#extension GL_GOOGLE_include_directive : require
#include "net.glsl"
#include "frames.glsl"
layout(set = 0, binding = 4) writeonly uniform tensorARM<NET_INPUT_0_TYPE, 4> features;

void main() {
    ivec2 small = ivec2(gl_GlobalInvocationID.xy);
    if (small.x >= NET_INPUT_0_WIDTH || small.y >= NET_INPUT_0_HEIGHT) return;
    for (int corner = 0; corner < 4; corner++) {
        Pixel pixel = new_pixel(small, corner);
        float change = dot(abs(pixel.current - pixel.earlier), vec3(1.0 / 3.0));
        tensorWriteARM(features, NET_INPUT_0_AT(small.x, small.y, corner), NET_INPUT_0_FROM_REAL(pixel.nearness));
        tensorWriteARM(features, NET_INPUT_0_AT(small.x, small.y, 4 + corner), NET_INPUT_0_FROM_REAL(change));
    }
}
