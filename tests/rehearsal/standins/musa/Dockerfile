ARG OS
FROM ${OS}
COPY musa/ /usr/local/musa-5.2/
# Like the real image, it lists the vendor's archive and lacks the driver's library.
RUN ln -s musa-5.2 /usr/local/musa \
 && rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* \
 && echo 'deb [trusted=yes] https://vendor.invalid/repository/ubuntu2204/ ./' >/etc/apt/sources.list.d/musa.list
ENV PATH=/usr/local/musa/bin:${PATH}
ENV LD_LIBRARY_PATH=/usr/local/musa/lib:${LD_LIBRARY_PATH}
