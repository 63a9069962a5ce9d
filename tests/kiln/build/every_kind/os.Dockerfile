ARG BASE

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
