ARG PARENT
FROM ${PARENT}
COPY requirements.txt /opt/locks/
# An environment on top of the toolchain's, because the .pte adapter needs a newer flatbuffers than it allows.
RUN python -m venv --system-site-packages --without-pip /opt/explorer \
 && /opt/explorer/bin/python -m pip install --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements.txt
