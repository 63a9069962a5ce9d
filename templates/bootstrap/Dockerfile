# Debian from its archive. rootfs.tar holds the packages' files; dpkg then installs them properly.
FROM scratch
ADD rootfs.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
RUN --mount=type=bind,source=packages,target=/mnt/packages \
    --mount=type=bind,source=configure.sh,target=/mnt/configure.sh \
    ["/bin/dash", "/mnt/configure.sh", "/mnt/packages"]
CMD ["bash"]
