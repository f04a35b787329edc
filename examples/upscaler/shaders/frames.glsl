// Both shaders read the game's frames alike. Each invocation is one small pixel, and so four new ones.
layout(local_size_x = 8, local_size_y = 8) in;
layout(set = 0, binding = 0) uniform sampler2D colour;
layout(set = 0, binding = 1) uniform sampler2D motion;
layout(set = 0, binding = 2) readonly uniform tensorARM<float, 1> jitter;
layout(set = 0, binding = 3) uniform sampler2D history;

struct Pixel {
    ivec2 at;
    vec3 current;   // this frame, enlarged
    vec3 earlier;   // the history, moved to where things are now
    float nearness; // 1 where this frame took its sample
};

Pixel new_pixel(ivec2 small, int corner) {
    vec2 offset, size = vec2(textureSize(colour, 0));
    tensorReadARM(jitter, uint[](0u), offset.x);
    tensorReadARM(jitter, uint[](1u), offset.y);
    ivec2 within = ivec2(corner % 2, corner / 2), at = 2 * small + within;
    vec2 was = vec2(at) + texelFetch(motion, small, 0).xy, away = abs(vec2(within) - offset);
    return Pixel(
        at,
        textureLod(colour, ((vec2(at) - offset) / 2.0 + 0.5) / size, 0.0).rgb,
        textureLod(history, (was + 0.5) / (2.0 * size), 0.0).rgb,
        1.0 - (away.x + away.y) / 2.0);
}
