# One image for every kind of node, and for the monitors. From the repository's root:
#   docker build -f deploy/Dockerfile -t explore-cluster .
FROM python:3.11-slim AS build
RUN python -m venv /opt/explore-cluster
WORKDIR /source
COPY requirements.txt requirements-dev.txt ./
RUN /opt/explore-cluster/bin/pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md ./
COPY explore_cluster explore_cluster
COPY workers workers
RUN /opt/explore-cluster/bin/pip install --no-cache-dir -c requirements-dev.txt '.[robot]'

FROM python:3.11-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap libosmesa6 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/explore-cluster explore-cluster
COPY --from=build /opt/explore-cluster /opt/explore-cluster
ENV PATH=/opt/explore-cluster/bin:$PATH
ENV XDG_STATE_HOME=/var/lib
# Data and environments, on the volume: the root is read-only, and /tmp may be memory.
ENV EXPLORE_CLUSTER_CACHE_DIR=/var/lib/explore-cluster/cache
# `worker --allow` looks for adapters here.
WORKDIR /srv/explore-cluster
USER 10001
# tini reaps orphans, and passes SIGTERM to the supervisor alone, which drains the node.
ENTRYPOINT ["tini", "--", "explore-cluster"]
CMD ["--help"]
