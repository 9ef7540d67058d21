"""mptcp.py ADDRESS PORT [ADDRESS PORT]...: asks each by MPTCP, and prints who answered and what getpeername gave."""
import json
import sys
from socket import AF_INET, AF_INET6, IPPROTO_MPTCP, SOCK_STREAM, socket

for address, port in zip(sys.argv[1::2], sys.argv[2::2]):
    with socket(AF_INET6 if ":" in address else AF_INET, SOCK_STREAM, IPPROTO_MPTCP) as client:
        client.settimeout(5)
        client.connect((address, int(port)))
        client.send(b"hello")
        backend = json.loads(client.makefile().readline())["backend"]
        print(backend, "at", *client.getpeername()[:2])
