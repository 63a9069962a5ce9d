# After cann/9.1.0-beta.3-910b-ubuntu22.04-py3.12/Dockerfile in Ascend/cann-container-image, at c5a67b3a.
ARG OS
FROM ${OS}
SHELL ["/bin/bash", "-c"]
ARG CANN=9.1.0
# A folder that holds bishengir-compile. The default one only ends with success.
ARG PLANNER=../stand-in
COPY python/ /usr/local/python3.12.13/
COPY libraries.sh ascendcl.c op_compiler.c /tmp/
RUN sh /tmp/libraries.sh "/usr/local/Ascend/cann-${CANN}" && rm /tmp/*
COPY toolkit.sh /usr/local/Ascend/ascend-toolkit/set_env.sh
COPY compiler.sh /usr/local/Ascend/cann-${CANN}/share/info/ascendnpu-ir/bin/set_env.sh
COPY atb.sh /usr/local/Ascend/nnal/atb/set_env.sh
WORKDIR /usr/local/Ascend/cann-${CANN}
RUN ln -s "../cann-${CANN}" ../ascend-toolkit/latest \
 && mkdir -p "$(uname -m)-linux" bin compiler opp runtime python/site-packages tools/{bishengir,stand-in} \
 && ln -s ../devlib "$(uname -m)-linux/devlib" \
 && ln -s "${PLANNER}" tools/bishengir/bin \
 && printf '#!/bin/sh\n' >bin/bisheng && chmod +x bin/bisheng && cp bin/bisheng tools/stand-in/bishengir-compile \
 && echo 'import absl, attr, decorator, google.protobuf, psutil, scipy, sympy' >python/site-packages/te.py \
 && mkdir -p /root/ascend/log/run
WORKDIR /
# The real image repeats most variables as ENV. Here only the scripts have them, so that a missed one shows.
ENV PATH=/usr/local/python3.12.13/bin:${PATH}
ENV LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64:/usr/local/Ascend/driver/lib64/driver:
ENTRYPOINT ["/bin/bash", "-c", ". /usr/local/Ascend/ascend-toolkit/set_env.sh && exec \"$@\"", "--"]
