ARG OS
FROM ${OS}
# Where the packages go: a virtual environment that only a shell activates, or else the system's Python.
ARG VENV
RUN --mount=type=bind,source=wheels,target=/wheels \
    if [ -n "$VENV" ]; then \
        python3 -m venv --without-pip "$VENV" && . "$VENV/bin/activate" && echo ". $VENV/bin/activate" >>~/.bashrc; \
    fi \
 && PYTHONPATH=$(ls /wheels/pip-*.whl) python3 -m pip install --quiet --no-index --no-deps \
        --ignore-installed --break-system-packages /wheels/*.whl
RUN --mount=type=bind,source=debs,target=/debs find /debs -name '*.deb' -exec dpkg --install {} +
ENTRYPOINT ["false"]
