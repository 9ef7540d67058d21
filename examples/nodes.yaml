# Each agent reads the Node that its --hostname-override names.
apiVersion: v1
kind: Node
metadata:
  name: node-a
spec:
  podCIDRs: [10.244.1.0/24, "fd00:10:244:1::/64"]
status:
  addresses:
    - { type: InternalIP, address: 192.168.10.11 }
    - { type: InternalIP, address: "fd00:192:168:10::11" }
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
spec:
  podCIDRs: [10.244.2.0/24, "fd00:10:244:2::/64"]
status:
  addresses:
    - { type: InternalIP, address: 192.168.10.12 }
    - { type: InternalIP, address: "fd00:192:168:10::12" }
