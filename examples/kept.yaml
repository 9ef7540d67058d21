# Its only pod is on node-b, and sees outside clients through node-a too. The agents need --cluster-key-file.
apiVersion: v1
kind: Service
metadata:
  name: kept
  annotations:
    fairlead/client-address: keep
spec:
  type: NodePort
  ipFamilies: [IPv4, IPv6]
  clusterIP: 10.96.0.81
  clusterIPs: [10.96.0.81, "fd00:10:96::81"]
  ports:
    - { name: tcp, protocol: TCP, port: 80, targetPort: 8080, nodePort: 30081 }
    - { name: udp, protocol: UDP, port: 80, targetPort: 8080, nodePort: 30081 }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kept-ipv4
  labels:
    kubernetes.io/service-name: kept
addressType: IPv4
ports:
  - { name: tcp, protocol: TCP, port: 8080 }
  - { name: udp, protocol: UDP, port: 8080 }
endpoints:
  - addresses: [10.244.2.2]
    nodeName: node-b
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kept-ipv6
  labels:
    kubernetes.io/service-name: kept
addressType: IPv6
ports:
  - { name: tcp, protocol: TCP, port: 8080 }
  - { name: udp, protocol: UDP, port: 8080 }
endpoints:
  - addresses: ["fd00:10:244:2::2"]
    nodeName: node-b
