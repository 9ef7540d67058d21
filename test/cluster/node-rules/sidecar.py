"""sidecar.py PORT: answers as the lab's servers do, with the connection's original destination for a name."""
import json
import sys
from socket import AF_INET, AF_INET6, IPPROTO_IP, IPPROTO_IPV6, create_server, inet_ntop
from threading import Thread

SO_ORIGINAL_DST = 80
HEADER_SIZE = 160  # As in lab/probe/wire.js.


def original_destination(connection):
    if connection.family == AF_INET:
        sockaddr = connection.getsockopt(IPPROTO_IP, SO_ORIGINAL_DST, 16)
        address = inet_ntop(AF_INET, sockaddr[4:8])
    else:
        sockaddr = connection.getsockopt(IPPROTO_IPV6, SO_ORIGINAL_DST, 28)
        address = inet_ntop(AF_INET6, sockaddr[8:24])
    return f"{address} port {int.from_bytes(sockaddr[2:4], 'big')}"


def serve(listener):
    while True:
        connection, _ = listener.accept()
        with connection:
            header = json.dumps({"backend": f"sidecar for {original_destination(connection)}"})
            connection.sendall(header.ljust(HEADER_SIZE).encode() + connection.recv(100))


for family in AF_INET, AF_INET6:
    Thread(target=serve, args=(create_server(("", int(sys.argv[1])), family=family),)).start()
print("ready")
