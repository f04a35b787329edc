# The coordinator. Its context is the top of the checkout.
ARG PARENT=debian:13.6-slim
FROM ${PARENT}
COPY compose/requirements.txt /opt/nxlab/
RUN apt-get -q update \
 && DEBIAN_FRONTEND=noninteractive apt-get -q install --yes --no-install-recommends adb ca-certificates openssh-client python3-venv \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/nxlab \
 && /opt/nxlab/bin/pip install --quiet --no-cache-dir --no-compile --no-deps --require-hashes -r /opt/nxlab/requirements.txt \
 && echo nxlab:x:10001:10001::/var/lib/nxlab:/bin/sh >>/etc/passwd && echo nxlab:x:10001: >>/etc/group \
 && install -d -o nxlab -g nxlab -m 700 /var/lib/nxlab \
 && install -d -o nxlab -g nxlab -m 755 /run/scrape \
 && mkdir -p /etc/ssh && ln -s /etc/nxlab/known_hosts /etc/ssh/ssh_known_hosts
# The adb server in here only connects where it is told to: it scans for nothing.
ENV PATH=/opt/nxlab/bin:$PATH LANG=C.UTF-8 NXLAB_HOME=/var/lib/nxlab NXLAB_IN_CONTAINER=1 \
    ADB_EMU=0 ADB_LOCAL_TRANSPORT_MAX_PORT=0 ADB_MDNS=0 ADB_MDNS_AUTO_CONNECT=0 ADB_USB=0
COPY . /usr/src/nxlab/
# The root is read-only at run time. Importing compiles what is used, a small part of what is installed.
RUN chmod -R a+rX /usr/src/nxlab \
 && pip install --quiet --no-cache-dir --no-deps --no-build-isolation /usr/src/nxlab && pip check \
 && python -c 'import nxlab.server.api.server, nxlab.cli.main, psycopg, sqlalchemy.dialects.postgresql.psycopg'
USER nxlab
CMD ["python", "/usr/src/nxlab/compose/start.py"]
