ARG PARENT
FROM ${PARENT}
# /cache is the lab's volume, which takes its owner from this folder.
RUN nxlab-apt ccache cmake g++-14 g++ git glslc libvulkan-dev make ninja-build pkgconf \
 && install -d -o nobody -g nogroup /cache
