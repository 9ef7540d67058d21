# Both must be Debian 12 with Node.js 24, since the addon is built in one and runs in the other.
ARG BUILD_IMAGE=docker.io/library/node:24-bookworm-slim
ARG RUNTIME_IMAGE=docker.io/library/node:24-bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends clang cmake g++ libbpf-dev libmnl-dev libnftnl-dev llvm make \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN scripts/build.sh \
 && mkdir -p /out/build/Release \
 && mv build/Release/fairlead.node /out/build/Release/ \
 && mv LICENSE package.json dist /out/

FROM ${RUNTIME_IMAGE}
# mount is for the chart's init container, and bpftool for whoever inspects a node.
# The second line is for doctor, take-over and hand-back, which read or remove kube-proxy's rules,
# and for the ACCEPT rules in legacy iptables.
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends bpftool libbpf1 libmnl0 libnftnl11 mount \
      iproute2 ipset iptables ipvsadm \
 && rm -rf /var/lib/apt/lists/* \
 && ln -s /opt/fairlead/dist/cli/main.js /usr/local/bin/fairlead \
 && ln -s /opt/fairlead/dist/iptables-legacy.sh /usr/local/bin/fairlead-iptables-legacy
COPY --from=build /out /opt/fairlead
LABEL org.opencontainers.image.title="Fairlead" \
      org.opencontainers.image.description="An eBPF service load balancer for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
ENTRYPOINT ["fairlead"]
# The base image's command would otherwise become an argument.
CMD []
