#version 460
#include "net.glsl"
layout(local_size_x = 8, local_size_y = 8) in;
layout(set=0,binding=0) uniform sampler2D frame;
layout(set=0,binding=1) writeonly uniform tensorARM<NET_INPUT_0_TYPE,4> x;
void main(){ uvec2 p=gl_GlobalInvocationID.xy; vec3 c=texelFetch(frame,ivec2(p),0).rgb;
 for(uint k=0;k<3;k++) tensorWriteARM(x,uint[](0,k,p.y,p.x),NET_INPUT_0_FROM_REAL(c[k])); }
