# Port 8000 on every address of node-a, localhost included, leads to this pod.
apiVersion: v1
kind: Pod
metadata:
  name: pod-a
spec:
  nodeName: node-a
  containers:
    - name: server
      image: example.invalid/server
      ports:
        - { protocol: TCP, containerPort: 8080, hostPort: 8000 }
        - { protocol: UDP, containerPort: 8080, hostPort: 8000 }
status:
  phase: Running
  podIP: 10.244.1.2
  podIPs:
    - ip: 10.244.1.2
    - ip: "fd00:10:244:1::2"
