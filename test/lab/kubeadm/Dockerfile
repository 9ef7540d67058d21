ARG BASE

FROM ${BASE} AS libraries
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends iptables libbpf1 libmnl0 libnftnl11 mount nftables \
 && rm -rf /var/lib/apt/lists/*

# Stands for each image that kubeadm runs. Only CoreDNS's pods name no command.
FROM libraries AS kubernetes
COPY programs /usr/local/bin/
ENTRYPOINT ["coredns"]

# What scripts/build-release.sh built, laid out as in the release's own image.
FROM libraries AS release
COPY release /opt/fairlead
RUN ln -s /opt/fairlead/dist/cli/main.js /usr/local/bin/fairlead
ENTRYPOINT ["fairlead"]
