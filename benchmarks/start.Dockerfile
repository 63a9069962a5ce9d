# The embeddings service as people write it by hand, for benchmarks/start.py to compare with.
# It gets kiln's OS stage, wheels and model, and mounts the wheels rather than copying them.
ARG OS
FROM ${OS}
ENV PATH=/opt/venv/bin:$PATH PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_FIND_LINKS=/wheels

RUN --mount=type=bind,source=torch,target=/wheels \
    python3 -m venv --without-pip /opt/venv \
 && python "$(echo /wheels/pip-*.whl)/pip" install pip torch
RUN --mount=type=bind,source=requirements,target=/wheels \
    pip install fastapi transformers uvicorn
COPY model /models/embedder

RUN useradd --create-home app
COPY app /app
WORKDIR /app
USER app
ARG APP
ENV UVICORN_APP=${APP}:app
CMD ["uvicorn", "--host", "0.0.0.0", "--port", "8000"]
