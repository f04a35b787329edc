#version 460
#extension GL_GOOGLE_include_directive : require
#include "net.glsl"
layout(local_size_x = 8, local_size_y = 8) in;
layout(set=0,binding=0) readonly uniform tensorARM<NET_OUTPUT_0_TYPE,4> y;
layout(set=0,binding=1,rgba8) writeonly uniform image2D shown;
void main(){ uvec2 p=gl_GlobalInvocationID.xy; vec3 c;
 for(uint k=0;k<3;k++){ NET_OUTPUT_0_TYPE v; tensorReadARM(y,uint[](0,k,p.y,p.x),v); c[k]=NET_OUTPUT_0_TO_REAL(v); } imageStore(shown,ivec2(p),vec4(c,1)); }
