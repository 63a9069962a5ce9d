# What ubuntu:22.04 says of itself, and where its apt looks.
ARG OS
FROM ${OS}
ARG PACKAGES
RUN --mount=type=bind,source=archives,target=/archives \
    printf '%s\n' 'NAME="Ubuntu"' 'PRETTY_NAME="Ubuntu 22.04 (a stand-in)"' VERSION_ID='"22.04"' VERSION_CODENAME=jammy \
        ID=ubuntu ID_LIKE=debian UBUNTU_CODENAME=jammy >/usr/lib/os-release \
 && rm -f /etc/apt/trusted.gpg.d/* /etc/apt/sources.list.d/* \
 && cp /archives/ubuntu.gpg /etc/apt/trusted.gpg.d/ \
 && printf 'deb file:/archives/ubuntu/ %s main\n' jammy jammy-updates >/etc/apt/sources.list \
 && if [ -n "${PACKAGES}" ]; then \
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ${PACKAGES}; \
    fi \
 && rm -rf /var/lib/apt/lists/* \
 && sed -i 's#file:/archives#http://archive.ubuntu.invalid#' /etc/apt/sources.list
