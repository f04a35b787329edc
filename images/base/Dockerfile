ARG PARENT
FROM ${PARENT}
COPY files/ /
# Inherited: every RUN of every child goes through it.
SHELL ["/usr/local/bin/nxlab-shell"]
ENV LANG=C.UTF-8 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN nxlab-apt ca-certificates python3 python3-pip python3-venv
