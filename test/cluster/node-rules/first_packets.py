"""first_packets.py PROTOCOL,ADDRESS,PORT...: dials each the moment that its family has a route.

A protocol is UDP, TCP or bound-TCP. Prints a line for each: who answered, or the error. No datagram is sent twice.
"""
import errno
import json
import sys
import time
from socket import AF_INET, AF_INET6, AF_NETLINK, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM, socket

RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_ROUTE = 0x40, 0x400
PATIENCE = 10


def family_of(address):
    return AF_INET6 if ":" in address else AF_INET


def has_route(address):
    with socket(family_of(address), SOCK_DGRAM) as probe:
        return probe.connect_ex((address, 9)) != errno.ENETUNREACH


def start(protocol, address, port):
    client = socket(family_of(address), SOCK_DGRAM if protocol == "UDP" else SOCK_STREAM)
    client.setblocking(False)
    if protocol == "bound-TCP":
        client.bind(("", 0))
    client.connect_ex((address, int(port)))
    if protocol == "UDP":
        client.send(b"hello")
    return client


def finish(client, deadline):
    client.settimeout(max(deadline - time.monotonic(), 0.01))
    try:
        if client.type == SOCK_STREAM:
            client.send(b"hello")
        return json.loads(client.recv(200).splitlines()[0])["backend"]
    except OSError as error:
        return error


route_changes = socket(AF_NETLINK, SOCK_RAW)
route_changes.bind((0, RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE))
print("ready")

clients = []
for word in sys.argv[1:]:
    protocol, address, port = word.split(",")
    while not has_route(address):
        route_changes.recv(4096)
    clients.append(start(protocol, address, port))

deadline = time.monotonic() + PATIENCE
for client in clients:
    print(finish(client, deadline))
