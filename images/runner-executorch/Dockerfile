ARG PARENT
FROM ${PARENT}
COPY link.sh requirements.txt runner.cpp /tmp/runner/
# One step, as storing a layer that holds the compilers takes as long as installing them.
RUN nxlab-apt g++-14 g++-14-aarch64-linux-gnu patchelf \
    && sh /tmp/runner/link.sh \
    && apt-get -q purge --yes --auto-remove -o Dpkg::Use-Pty=0 -o APT::AutoRemove::SuggestsImportant=false \
        -o APT::AutoRemove::RecommendsImportant=false g++-14 g++-14-aarch64-linux-gnu patchelf \
    && rm -r /tmp/runner
