ARG PARENT
FROM ${PARENT}
COPY conda.lock requirements.txt requirements-vgf.txt strip_wheel.py /opt/locks/
# One step, so that no layer holds the plugin's wheel as it was downloaded.
# The plugin and the VGF library both own the module vgfpy. The library's reads converter 0.11's files
# as well as 0.10's, so it goes in last.
RUN nxlab-conda /opt/locks/conda.lock /opt/env \
 && /opt/env/bin/python -m pip download --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements.txt -d /tmp/wheels \
 && /opt/env/bin/python /opt/locks/strip_wheel.py /tmp/wheels/mlia_neural_technology-*.whl \
 && /opt/env/bin/python -m pip install --progress-bar off --no-deps /tmp/wheels/* \
 && rm -r /tmp/wheels \
 && /opt/env/bin/python -m pip install --progress-bar off --no-deps --require-hashes -r /opt/locks/requirements-vgf.txt
