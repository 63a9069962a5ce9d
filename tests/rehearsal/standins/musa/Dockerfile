# After the Dockerfiles of the MUSA SDK 5.2.0 Docker guide: no Python, no compiler for the host and no driver library.
ARG OS
FROM ${OS}
COPY musa/ /usr/local/musa-5.2/
COPY musa.gpg /usr/share/keyrings/
# The cache is what importing torchada as root leaves in vllm-musa's image (docker/musa.Dockerfile at 083b5816).
RUN ln -s musa-5.2 /usr/local/musa \
 && echo 'deb [signed-by=/usr/share/keyrings/musa.gpg] https://vendor.invalid/repo/repository/ubuntu2204/ jammy main' \
        >/etc/apt/sources.list.d/musa.list \
 && mkdir -p /root/.cache/torch_extensions/torchada_cpp_ops \
 && touch /root/.cache/torch_extensions/torchada_cpp_ops/.torchada.flock
ENV PATH=/usr/local/musa/bin:${PATH}
ENV LD_LIBRARY_PATH=/usr/local/musa/lib:${LD_LIBRARY_PATH}
