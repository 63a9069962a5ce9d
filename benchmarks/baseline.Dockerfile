# The Dockerfile that people write by hand, for benchmarks/build.py to compare with.
# It gets kiln's OS stage, kiln's wheels and the same ops, and mounts wheels rather than copying them.
ARG OS
FROM ${OS}
ARG RUN_ID
ENV PATH=/opt/venv/bin:$PATH PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_FIND_LINKS=/wheels KILN_OPS_DIR=/opt/ops RUN_ID=$RUN_ID

RUN --mount=type=bind,source=torch,target=/wheels \
    python3 -m venv --without-pip /opt/venv \
 && python "$(echo /wheels/pip-*.whl)/pip" install pip torch

COPY requirements.txt /tmp/
RUN --mount=type=bind,source=requirements,target=/wheels \
    pip install -r /tmp/requirements.txt

RUN --mount=type=bind,source=compat,target=/wheels \
    pip install --no-compile --target /tmp/tools cmake ninja \
 && PATH=/tmp/tools/bin:$PATH PYTHONPATH=/tmp/tools python -B /wheels/ops/build.py --out /opt/ops \
 && pip install kiln-compat \
 && rm -r /tmp/tools
