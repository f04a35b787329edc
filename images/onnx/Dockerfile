ARG PARENT
FROM ${PARENT}
COPY requirements.txt /usr/local/share/toolchain/requirements-onnx.txt
RUN python -m pip install --quiet --no-deps --no-compile --require-hashes \
        --requirement /usr/local/share/toolchain/requirements-onnx.txt \
    && python -m pip check \
    && cd /opt/toolchain/lib/python3.12/site-packages \
    && rm -rf onnx/backend/test/data onnx/test \
    && python -c 'import onnx, onnxruntime'
