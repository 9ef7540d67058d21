# One Service with every kind of frontend. Its only pod is on node-b.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  ipFamilies: [IPv4, IPv6]
  clusterIP: 10.96.0.80
  clusterIPs: [10.96.0.80, "fd00:10:96::80"]
  externalIPs: [203.0.113.10, "2001:db8:113::10"]
  ports:
    - { name: tcp, protocol: TCP, port: 80, targetPort: 8080, nodePort: 30080 }
    - { name: udp, protocol: UDP, port: 80, targetPort: 8080, nodePort: 30080 }
status:
  loadBalancer:
    ingress:
      - ip: 203.0.113.20
      - ip: "2001:db8:113::20"
---
# With no cluster, no controller turns a selector into EndpointSlices. Write one for each family.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-ipv4
  labels:
    kubernetes.io/service-name: web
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
  name: web-ipv6
  labels:
    kubernetes.io/service-name: web
addressType: IPv6
ports:
  - { name: tcp, protocol: TCP, port: 8080 }
  - { name: udp, protocol: UDP, port: 8080 }
endpoints:
  - addresses: ["fd00:10:244:2::2"]
    nodeName: node-b
