ARG BASE

FROM ${BASE} AS os
# hadolint ignore=DL3002,DL3066
USER root
RUN --mount=type=secret,id=kiln-ca,mode=0444 \
    --mount=type=secret,id=kiln-apt-mirrors \
    --mount=type=secret,id=kiln-apt-logins \
    --mount=type=bind,source=request,target=/mnt/kiln/request \
    sh /mnt/kiln/request/plan.sh /mnt/kiln/request
