"""The least of TFTP and FTP that conntrack's helpers follow.

transfers.py serve NAME ADDRESS...
    Serves both on each address. Every file holds NAME.
transfers.py tftp|passive|active ADDRESS...
    Fetches a file from each address. Prints a line for each: the file, and the address that it came from.
"""
import re
import sys
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM, socket
from threading import Thread

TFTP_PORT, FTP_PORT = 69, 21
TFTP_READ, TFTP_FIRST_BLOCK = b"\0\1file\0octet\0", b"\0\3\0\1"
PATIENCE = 3


def bound(address, kind, port=0, timeout=PATIENCE):
    """Fairlead does not resolve a bound socket in connect(), so the helpers see the frontend."""
    new = socket(AF_INET6 if ":" in address else AF_INET, kind)
    new.settimeout(timeout)
    new.bind((address, port))
    return new


def any_address(like):
    return "::" if ":" in like else "0.0.0.0"


def listen_beside(control):
    listener = bound(control.getsockname()[0], SOCK_STREAM)
    listener.listen()
    return listener


def with_commas(listener):
    address, port = listener.getsockname()
    return f"{address.replace('.', ',')},{port >> 8},{port & 255}"


def named_in(line, peer):
    """The address and port in PORT or EPRT, or in the reply to PASV or EPSV. The last names only a port."""
    if "|" in line:
        _, _, address, port, _ = line.split("|")
        return address or peer, int(port)
    *address, high, low = re.search(r"(\d+,){5}\d+", line)[0].split(",")
    return ".".join(address), int(high) << 8 | int(low)


def send_line(control, line):
    control.sendall(f"{line}\r\n".encode())


def serve_tftp(requests, file):
    while True:
        _, client = requests.recvfrom(100)
        bound(requests.getsockname()[0], SOCK_DGRAM).sendto(TFTP_FIRST_BLOCK + file, client)


def answer_ftp(control, file):
    lines = control.makefile()
    send_line(control, "220 Ready")
    lines.readline()
    send_line(control, "230 Logged in")
    command = lines.readline()
    if command.startswith(("PASV", "EPSV")):
        listener = listen_beside(control)
        if command.startswith("PASV"):
            send_line(control, f"227 Entering Passive Mode ({with_commas(listener)})")
        else:
            send_line(control, f"229 Entering Extended Passive Mode (|||{listener.getsockname()[1]}|)")
        data, _ = listener.accept()
    else:
        data = bound(control.getsockname()[0], SOCK_STREAM)
        data.connect(named_in(command, None))
    data.sendall(file)
    lines.readline()


def serve_ftp(listener, file):
    while True:
        Thread(target=answer_ftp, args=(listener.accept()[0], file)).start()


def serve(name, *addresses):
    for address in addresses:
        requests = bound(address, SOCK_DGRAM, TFTP_PORT, timeout=None)
        listener = bound(address, SOCK_STREAM, FTP_PORT, timeout=None)
        listener.listen()
        Thread(target=serve_tftp, args=(requests, name.encode())).start()
        Thread(target=serve_ftp, args=(listener, name.encode())).start()
    print("ready")


def fetch_by_tftp(address):
    client = bound(any_address(address), SOCK_DGRAM)
    client.sendto(TFTP_READ, (address, TFTP_PORT))
    block, sender = client.recvfrom(100)
    return block[len(TFTP_FIRST_BLOCK):], sender[0]


def fetch_by_ftp(address, passive):
    ipv6 = ":" in address
    control = bound(any_address(address), SOCK_STREAM)
    control.connect((address, FTP_PORT))
    lines = control.makefile()
    # The helper reads only a line that follows another.
    lines.readline()
    send_line(control, "USER anonymous")
    lines.readline()
    if passive:
        send_line(control, "EPSV" if ipv6 else "PASV")
        data = bound(any_address(address), SOCK_STREAM)
        data.connect(named_in(lines.readline(), address))
    else:
        listener = listen_beside(control)
        own, port = listener.getsockname()[:2]
        send_line(control, f"EPRT |2|{own}|{port}|" if ipv6 else f"PORT {with_commas(listener)}")
        data, _ = listener.accept()
        data.settimeout(PATIENCE)
    return data.recv(100), data.getpeername()[0]


def fetch(mode, *addresses):
    for address in addresses:
        try:
            file, sender = fetch_by_tftp(address) if mode == "tftp" else fetch_by_ftp(address, mode == "passive")
            print(file.decode(), "from", sender)
        except OSError as error:
            print(address, "gave", error)


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    fetch(*sys.argv[1:])
