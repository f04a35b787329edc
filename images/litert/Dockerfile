ARG PARENT
FROM ${PARENT}
ENV PATH=/opt/toolchain/bin:$PATH
COPY requirements.txt /usr/local/share/toolchain/
RUN /usr/bin/python3 -m venv /opt/toolchain \
    && python -m pip install --quiet --no-deps --require-hashes \
        --requirement /usr/local/share/toolchain/requirements.txt \
    && python -m pip check \
    && rm -r /opt/toolchain/lib/python3.13/site-packages/lib64 \
    && python -c 'import ai_edge_litert.interpreter' \
    && tosa-converter-for-tflite --version \
    && model-converter --version
