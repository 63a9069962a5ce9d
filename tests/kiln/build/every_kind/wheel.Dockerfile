ARG BASE=registry.example.com/base:1@sha256:cae662172fd450bb0cd710a769079c05bfc5d8e35efa6576edc7d0377afdd4a2
ARG OS=os

FROM ${BASE} AS os
# hadolint ignore=DL3002,DL3066
USER root
ADD mounts.tar /
# The largest of the locked debs lie under the rest, so that a fix to those leaves this layer alone.
RUN --mount=type=bind,source=dpkg,target=/mnt/kiln/dpkg \
    --mount=type=bind,source=debs/bulk,target=/mnt/kiln/debs \
    sh /mnt/kiln/dpkg/install.sh unpack /mnt/kiln/debs
RUN --mount=type=bind,source=dpkg,target=/mnt/kiln/dpkg \
    --mount=type=bind,source=debs/os,target=/mnt/kiln/debs \
    sh /mnt/kiln/dpkg/install.sh finish /mnt/kiln/debs

FROM ${OS} AS pins
ENV PATH="/opt/kiln/venv/bin:/opt/kiln/bin"${PATH:+:$PATH}
# The base lacks Python 3.12. This is conda-forge's, less its C++ and OpenMP runtimes.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=python,target=/mnt/kiln/files \
    mkdir -p /opt/kiln && tar -xf /mnt/kiln/files/python.tar -C /opt/kiln \
 && /opt/kiln/python/bin/python3 -B /mnt/kiln/installer/bytecode.py
# torch has a layer of its own, which every stack with this pin shares.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/torch,target=/mnt/kiln/wheels \
    /opt/kiln/python/bin/python3.12 -m venv --without-pip /opt/kiln/venv \
 && /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/pins,target=/mnt/kiln/wheels \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels

FROM pins AS source
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/source,target=/mnt/kiln/wheels \
    --mount=type=bind,source=source,target=/mnt/kiln/project \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels --target /tmp/tools \
 && /opt/kiln/venv/bin/python /mnt/kiln/installer/build_project.py /mnt/kiln/project --tools /tmp/tools --out /built

FROM scratch AS wheel
COPY --from=source /built /built
