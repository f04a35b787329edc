ARG PARENT
FROM ${PARENT}
COPY native /tmp/native
COPY requirements.txt /tmp/
# One step, as storing a layer that holds the compiler takes as long as installing it.
# Debian's adbd is never left runnable: only the guarded copy from assemble.sh is. Of Mesa, lavapipe stays.
RUN nxlab-apt adbd libvulkan1 mesa-vulkan-drivers mksh toybox gcc libc6-dev patchelf \
    && chmod 600 /usr/lib/android-sdk/platform-tools/adbd \
    && sh /tmp/native/assemble.sh \
    && apt-get -q purge --yes --auto-remove -o Dpkg::Use-Pty=0 -o APT::AutoRemove::SuggestsImportant=false \
        -o APT::AutoRemove::RecommendsImportant=false gcc libc6-dev patchelf \
    && find /usr/lib -name 'libvulkan_*.so' ! -name '*lvp*' -delete \
    && find /usr/share/vulkan -name '*.json' ! -name 'lvp*' -delete \
    && python3 -m pip install --no-deps --no-compile --require-hashes --target /opt/runner -r /tmp/requirements.txt \
    && cd /opt/runner \
    && rm -r *.so bin scenario_runner/binaries/bin/glslc scenario_runner/binaries/bin/*_utils /tmp/native
COPY virtual_device /opt/device/virtual_device
RUN python3 -m compileall -q /opt/device \
    && printf 'shell:x:2000:2000::/:/system/bin/sh\nu0_a123:x:10123:10123::/:/system/bin/sh\n' >>/etc/passwd \
    && printf 'shell:x:2000:\nu0_a123:x:10123:\n' >>/etc/group \
    && find /usr -type f -perm /6000 -exec chmod ug-s {} + \
    && chown u0_a123:u0_a123 /system/bin/run-as && chmod 6755 /system/bin/run-as \
    && echo /opt/device/lib/libkernel.so >/etc/ld.so.preload \
    && ln -sf mksh /usr/bin/sh
VOLUME /data
ENV PYTHONPATH=/opt/device
CMD ["/usr/bin/python3", "-S", "-B", "-m", "virtual_device"]
