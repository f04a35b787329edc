# Debian's PostgreSQL and Prometheus, for an engine that reaches no registry, and a USB host's sshd and adb.
# The packages are only unpacked: installing them takes minutes, and brings Perl and LLVM.
ARG PARENT
FROM ${PARENT}
RUN apt-get -q update && cd /var/cache/apt/archives \
 && apt-get -qq install --download-only --no-install-recommends --no-upgrade adb libicu76 libpq5 libxml2 openssh-server \
 && apt-get -qq download postgresql-17 postgresql-client-17 prometheus promtool \
 && for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x -C / --skip-old-files --exclude=doc --exclude=locale --exclude=man --exclude=bitcode; done \
 && ldconfig && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && useradd --system postgres && useradd --system sshd && useradd --create-home --password '*' lab \
 && install -d -o postgres -g postgres -m 700 /var/lib/postgresql/data \
 && install -d -o nobody -g nogroup /prometheus
ENV PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/var/lib/postgresql/data
COPY postgres usb-host /usr/local/share/stand-ins/
