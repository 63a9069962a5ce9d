# A tenth of the OS stage: Python and a shell. dpkg's list stays whole, so that a stack's `apt` has nothing to add.
ARG OS
FROM ${OS} AS whole
RUN programs=$(cd /usr/bin && realpath -s cat cp dpkg-query getconf grep id ls python3.11 rm sh sleep tail touch wc) \
 && libraries=$(ldd $programs /usr/lib/python3.11/lib-dynload/*.so | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u) \
 && mkdir /slim && mkdir -m 1777 /slim/tmp \
 && cp -RL --preserve=mode,timestamps --parents $programs $libraries /usr/lib/python3.11 \
        /usr/lib/*/libdl.so.2 /usr/lib/*/libgcc_s.so.1 /usr/lib/*/libpthread.so.0 /usr/lib/*/librt.so.1 \
        /etc/passwd /etc/group /etc/os-release /usr/lib/os-release /var/lib/dpkg/status /slim \
 && rm -r /slim/usr/lib/python3.11/config-* \
 && ln -s usr/bin /slim/bin && ln -s python3.11 /slim/usr/bin/python3

FROM scratch
COPY --from=whole /slim /
ENV PATH=/usr/bin
