# Debian from its archive. rootfs.tar holds the packages' files; dpkg then installs them properly.
FROM scratch AS installed
ADD rootfs.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
RUN --mount=type=bind,source=packages,target=/mnt/kiln/debs \
    ["/bin/dash", "/mnt/kiln/debs/configure.sh", "/mnt/kiln/debs"]

# dpkg has written every file a second time. In one layer, each is there once.
FROM scratch
COPY --from=installed / /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["bash"]
