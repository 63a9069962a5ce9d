# cpu/service for generic on linux/amd64. Rendered by torchkiln; edit the stack, not this file.
#
# kiln builds the `os` stage by itself, then passes it as OS to a second build. Neither needs a network.
ARG BASE=registry.example.com/base:1@sha256:cae662172fd450bb0cd710a769079c05bfc5d8e35efa6576edc7d0377afdd4a2
ARG OS=os
ARG IMAGE=image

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

FROM pins AS ops
# The compiled ops. Their build tools stay in this stage.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/ops,target=/mnt/kiln/wheels \
    --mount=type=bind,source=ops,target=/mnt/kiln/ops \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels --target /tmp/tools \
 && echo "kiln: compiling the ops" \
 && PATH="/tmp/tools/bin:$PATH" PYTHONPATH="/tmp/tools${PYTHONPATH:+:$PYTHONPATH}" \
    /opt/kiln/venv/bin/python -B /mnt/kiln/ops/build.py --out /opt/kiln/ops \
 && rm -rf /tmp/tools

FROM pins AS packages
# The models, under all that changes more often.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=models/embedder/0,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files /models/embedder
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=models/embedder/1,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files /models/embedder
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=models/voice/0,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files /app
# The stack's own requirements.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/user,target=/mnt/kiln/wheels \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels

FROM packages AS project-0
# A local project, built against the image's own torch. Only its wheel leaves this stage.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/project-0,target=/mnt/kiln/wheels \
    --mount=type=bind,source=projects/0,target=/mnt/kiln/project \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels --target /tmp/tools \
 && /opt/kiln/venv/bin/python /mnt/kiln/installer/build_project.py /mnt/kiln/project --tools /tmp/tools --out /built

FROM packages AS image
# The self-test, with a pytest of its own outside the stack's packages, and the compiled ops.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=payload,target=/mnt/kiln/kit \
    --mount=type=bind,from=ops,source=/opt/kiln/ops,target=/mnt/kiln/ops \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install_selftest.py /mnt/kiln/kit /mnt/kiln/ops /opt/kiln
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=wheels/compat,target=/mnt/kiln/wheels \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=patches,target=/mnt/kiln/patches \
    /opt/kiln/venv/bin/python -B /mnt/kiln/installer/patch.py /mnt/kiln/patches/patches.json
# The service's user and working folder, and a server's init and health check.
RUN --mount=type=bind,source=service,target=/mnt/kiln/service \
    ["/opt/kiln/venv/bin/python", "-B", "/mnt/kiln/service/set_up.py", "--user=app", "--workdir=/app", "--model=voice.pt", "--server"]
# So that a model from the hub loads by its name there, with no network.
RUN --mount=type=bind,source=service,target=/mnt/kiln/service \
    ["/opt/kiln/venv/bin/python", "-B", "/mnt/kiln/service/link_models.py", "/opt/kiln/hub", "[\"team/embedder\", \"ca978112ca1bbdcafac231b39a23dc4da786eff8\", null, \"/models/embedder\"]", "[\"team/large\", \"3e23e8160039594a33894f6564e1b1348bbd7a00\", null, \"/models/large\"]"]
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,from=project-0,source=/built,target=/mnt/kiln/wheels \
    /opt/kiln/venv/bin/python /mnt/kiln/installer/install.py /mnt/kiln/wheels
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=downloads/0,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files/entry /usr/share/words
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=files/0,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files/entry /app/config.yaml
WORKDIR "/app"
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=constraints,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files /opt/kiln
ENV PIP_CONSTRAINT="/opt/kiln/constraints.txt" \
    HF_HUB_CACHE="/opt/kiln/hub"
RUN ["/bin/sh", "-ec", "app-prepare"]

# kiln builds this stage by itself, with a network.
FROM ${IMAGE} AS steps-1
RUN --mount=type=secret,id=step-INDEX_TOKEN --mount=type=secret,id=kiln-ca ["/bin/sh", "-ec", "INDEX_TOKEN=\"$(cat /run/secrets/step-INDEX_TOKEN && echo .)\"; export INDEX_TOKEN=\"${INDEX_TOKEN%.}\"\nexport SSL_CERT_FILE=/run/secrets/kiln-ca REQUESTS_CA_BUNDLE=/run/secrets/kiln-ca CURL_CA_BUNDLE=/run/secrets/kiln-ca GIT_SSL_CAINFO=/run/secrets/kiln-ca PIP_CERT=/run/secrets/kiln-ca\napp-fetch"]
# The manifest, the pins as pip constraints, and the stack's own tests.
RUN --mount=type=bind,source=installer,target=/mnt/kiln/installer \
    --mount=type=bind,source=record,target=/mnt/kiln/files \
    /opt/kiln/venv/bin/python -IS /mnt/kiln/installer/reproducible.py /mnt/kiln/files /opt/kiln
ENV HF_HUB_CACHE="/opt/kiln/hub" \
    HF_HUB_OFFLINE="1" \
    KILN_MOUNTED_MODELS="/models/large" \
    TORCHINDUCTOR_CACHE_DIR="/tmp/torchinductor" \
    TRITON_CACHE_DIR="/tmp/triton" \
    PIP_CONSTRAINT="/opt/kiln/constraints.txt" \
    LNAME="kiln" \
    KILN_WARM="/opt/kiln/warm" \
    VLLM_CACHE_ROOT="/tmp/vllm" \
    NUMBA_CACHE_DIR="/tmp/numba" \
    TORCHINDUCTOR_CPP_DYNAMIC_THREADS="1"
LABEL org.opencontainers.image.title="cpu/service" \
      org.opencontainers.image.version="2.13.0+cpu" \
      org.opencontainers.image.base.name="registry.example.com/base:1" \
      org.opencontainers.image.base.digest="sha256:cae662172fd450bb0cd710a769079c05bfc5d8e35efa6576edc7d0377afdd4a2" \
      io.torchkiln.version="..." \
      io.torchkiln.vendor="cpu" \
      io.torchkiln.name="service" \
      io.torchkiln.chip="generic"
EXPOSE 8000
# So that `docker run --read-only` needs no other flag: this is the one place that the server can write to.
VOLUME ["/tmp"]
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=5s --timeout=30s --start-period=900s \
    CMD ["/opt/kiln/bin/kiln-health", "8000", "/health"]
# hadolint ignore=DL3066
USER app
ENTRYPOINT ["/opt/kiln/bin/kiln-init"]
CMD ["app", "--port=8000"]
