ARG PARENT
FROM ${PARENT}
COPY conda.lock requirements.txt requirements-vgf.txt /opt/locks/
# The plugin and the VGF library both own the module vgfpy. The library's reads converter 0.11's files
# as well as 0.10's, so it goes in last.
RUN nxlab-conda /opt/locks/conda.lock /opt/env \
 && /opt/env/bin/python -m pip install --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements.txt \
 && /opt/env/bin/python -m pip install --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements-vgf.txt
