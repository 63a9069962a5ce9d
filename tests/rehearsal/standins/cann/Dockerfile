ARG OS
FROM ${OS}
COPY libraries.sh ascendcl.c /tmp/
RUN sh /tmp/libraries.sh /tmp/ascendcl.c && rm /tmp/libraries.sh /tmp/ascendcl.c
COPY toolkit.sh /usr/local/Ascend/ascend-toolkit/set_env.sh
COPY compiler.sh /usr/local/Ascend/cann-8.5.0/share/info/ascendnpu-ir/bin/set_env.sh
COPY atb.sh /usr/local/Ascend/nnal/atb/set_env.sh
WORKDIR /usr/local/Ascend/cann-8.5.0
RUN ln -s ../cann-8.5.0 ../ascend-toolkit/latest \
 && mkdir -p "$(uname -m)-linux" bin compiler opp runtime python/site-packages tools/bishengir \
 && ln -s ../devlib "$(uname -m)-linux/devlib" \
 && printf '#!/bin/sh\n' >bin/bisheng && chmod +x bin/bisheng \
 && echo 'import absl, attr, decorator, google.protobuf, psutil, scipy, sympy' >python/site-packages/te.py \
 && rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* \
 && echo 'deb [trusted=yes] https://vendor.invalid/repository/ubuntu2204/ ./' >/etc/apt/sources.list
# The real compiler is the ascendnpu-ir wheel's, which is too large to push to a registry in every run.
RUN ln -s /opt/kiln/venv/lib/python3.11/site-packages/ascendnpuir/bin tools/bishengir/bin
WORKDIR /
# The real image repeats most variables as ENV. Here only the scripts have them, so that a missed one shows.
ENV LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64:/usr/local/Ascend/driver/lib64/driver:
ENTRYPOINT ["/bin/bash", "-c", ". /usr/local/Ascend/ascend-toolkit/set_env.sh && exec \"$@\"", "--"]
