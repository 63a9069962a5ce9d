ARG OS
FROM ${OS}
ARG PACKAGES
RUN apt-get update -qq \
 && mkdir -p /debs/partial \
 && apt-get install -qq --download-only --no-install-recommends -o Dir::Cache::archives=/debs ${PACKAGES} \
 && apt-get install -qq --no-install-recommends apt-utils gpg gpg-agent
ARG UPDATED
RUN --mount=type=bind,target=/context sh /context/publish.sh /context "${UPDATED}"
