#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require

layout(local_size_x = 1) in;
layout(set = 0, binding = 0) readonly uniform tensorARM<int8_t, 4> source;
layout(set = 0, binding = 1) writeonly uniform tensorARM<int8_t, 4> target;

void main() {
    uint at[4] = uint[](0, gl_GlobalInvocationID.x, gl_GlobalInvocationID.y, gl_GlobalInvocationID.z);
    int8_t value;
    tensorReadARM(source, at, value);
    tensorWriteARM(target, at, value);
}
