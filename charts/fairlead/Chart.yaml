apiVersion: v2
name: fairlead
description: An eBPF service load balancer that replaces kube-proxy and portmap beside your CNI
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [ebpf, kube-proxy, hostport, networking]
