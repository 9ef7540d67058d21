/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis, FAST_PATH } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { carriedWhileAsking } from "./support.ts";

const sendAndReset = (address: string, port: number) => `
import socket, struct
out = socket.create_connection(("${address}", ${port}), 5)
block = bytes(1 << 20)
for _ in range(2500):
    out.sendall(block)
out.recv(1)
out.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
out.close()`;

const readUntilReset = (port: number) => `
import socket
listener = socket.create_server(("", ${port}))
print("listening", flush=True)
peer, _ = listener.accept()
peer.settimeout(5)
block, left = bytearray(1 << 20), 2500 << 20
while left:
    left -= peer.recv_into(block)
peer.send(b".")
try:
    peer.recv(1)
except OSError as error:
    print(type(error).__name__)`;

const strayReset = (from: string, fromPort: number, to: string, port: number) => `
import socket, struct
header = lambda checksum: struct.pack("!HHIIBBHHH", ${fromPort}, ${port}, 12345, 0, 80, 4, 0, checksum, 0)
pseudo = socket.inet_aton("${from}") + socket.inet_aton("${to}") + struct.pack("!HH", 6, 20)
checksum = -int.from_bytes(pseudo + header(0), "big") % 65535
socket.socket(socket.AF_INET, socket.SOCK_RAW, 6).sendto(header(checksum), ("${to}", 0))`;

describe.each(cnis)("conntrack beside the fast path, %s", (cni) => {
  const lab = useLab({ cni, agents: { flags: FAST_PATH } });
  const entryOf = (node: Node, port: number, family = ipv4) =>
    node.run("conntrack", "-L", "-f", family.name.toLowerCase(), "-p", "tcp", "--dport", `${port}`);

  it.each(families)("ends a connection on a reset, and shows its peer no FIN, $name", async (family) => {
    const [address, port] = [lab.podOnB.address(family), 9000 + family.bits];
    await lab.podOnB.serve(port);
    const socket = await lab.client.open(address, port);
    expect(Math.min(...(await carriedWhileAsking(socket, 20, ...lab.nodes)))).toBeGreaterThan(20);
    const capture = await lab.podOnB.capture(`tcp dst port ${port}`, "eth0");
    await socket.reset();
    for (const node of lab.nodes) await expect.poll(() => entryOf(node, port, family)).toMatch(/ CLOSE /);
    expect((await capture.stop()).flatMap((line) => /Flags \[([FR])/.exec(line)?.[1] ?? [])).toEqual(["R"]);
  });

  it("keeps a connection after a reset with a wrong sequence number", async () => {
    const [from, to] = [lab.client.address(ipv4), lab.podOnA.address(ipv4)];
    await lab.podOnA.serve(9002);
    const socket = await lab.client.open(to, 9002);
    expect((await carriedWhileAsking(socket, 20, lab.nodeA))[0]).toBeGreaterThan(20);
    await lab.client.run("python3", "-c", strayReset(from, socket.local.port, to, 9002));
    expect(await socket.ask()).toMatchObject({ backend: "pod-a" });
    expect(await entryOf(lab.nodeA, 9002)).toMatch(/ ESTABLISHED /);
  });

  it("sees the answer to a FIN, and so keeps a half-closed connection", async () => {
    await lab.podOnB.serve(9003, { holdOpen: true });
    const socket = await lab.client.open(lab.podOnB.address(ipv4), 9003);
    expect(Math.min(...(await carriedWhileAsking(socket, 20, ...lab.nodes)))).toBeGreaterThan(20);
    await socket.halfClose();
    for (const node of lab.nodes) await expect.poll(() => entryOf(node, 9003)).toMatch(/ CLOSE_WAIT /);
  });

  it.runIf(cni === "routed")("passes a reset after it has missed over 2 GB", async () => {
    await lab.nodeA.nft(
      "table inet strict {\nchain forward {\ntype filter hook forward priority -10\nct state invalid drop\n}\n}",
    );
    const reader = lab.podOnA.spawn(["python3", "-c", readUntilReset(9001)]);
    await expect.poll(() => reader.stdout, { timeout: 10_000 }).toContain("listening");
    await lab.client.run("python3", "-c", sendAndReset(lab.podOnA.address(ipv4), 9001));
    expect(await reader.output()).toContain("ConnectionResetError");
  });
});
