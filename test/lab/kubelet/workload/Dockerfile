ARG BASE

# Holds a pod's namespaces.
FROM scratch AS pause
COPY busybox /busybox
ENTRYPOINT ["/busybox", "sleep", "86400"]

# Shares no layer with the others, so a node that runs it has downloaded it.
FROM scratch AS pulled
COPY busybox /bin/echo
ENTRYPOINT ["/bin/echo", "pulled through a NodePort"]

FROM ${BASE} AS workload
COPY docker-registry registry.yaml web.js requests.js traffic.js /lab/
