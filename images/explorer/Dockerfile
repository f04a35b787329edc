ARG PARENT
FROM ${PARENT}
COPY conda.lock requirements.txt /opt/locks/
RUN nxlab-conda /opt/locks/conda.lock /opt/explorer \
 && /opt/explorer/bin/python -m pip install --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements.txt
