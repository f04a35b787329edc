ARG PARENT
FROM ${PARENT}
# lavapipe is what `--validate` runs on.
RUN nxlab-apt libvulkan1 mesa-vulkan-drivers \
    && find /usr/lib -name 'libvulkan_*.so' ! -name '*lvp*' -delete \
    && find /usr/share/vulkan -name '*.json' ! -name 'lvp*' -delete
ENV PATH=/opt/toolchain/bin:$PATH
COPY conda.lock requirements.txt /usr/local/share/toolchain/
# PyTorch is conda-forge's, because PyPI's does not start without gigabytes of CUDA libraries.
# Exports run on a read-only root, so what they import is compiled here; the imports catch the remainder.
RUN nxlab-conda /usr/local/share/toolchain/conda.lock /opt/toolchain \
    && python -m pip install --quiet --no-deps --no-compile --no-build-isolation --require-hashes \
        --requirement /usr/local/share/toolchain/requirements.txt \
    && python -m pip check \
    && cd /opt/toolchain/lib/python3.12/site-packages \
    && rm -r lib64 /opt/toolchain/include \
    && python -W ignore -m compileall -q -j 0 -x '/(tests?|testing|benchmarks)/' \
        executorch/backends/arm executorch/backends/transforms executorch/devtools executorch/exir \
        torchao/quantization mpmath sympy/core sympy/printing sympy/sets sympy/tensor \
    && python -W ignore -c 'import executorch.backends.arm.quantizer, executorch.devtools, executorch.runtime' \
    && python -m executorch.backends.arm.vgf.check_env --aot
