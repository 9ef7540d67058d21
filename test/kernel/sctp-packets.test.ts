/** SCTP through the real programs, with BPF_PROG_TEST_RUN. test/slow/guest/sctp.guest.ts has real sockets. */
import fc from "fast-check";
import { beforeAll, describe, expect, it } from "vitest";
import { cli, cliJson } from "../lab/cli.ts";
import { addressPort, families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { type Service, TARGET_PORT } from "../lab/objects/service.ts";
import { chunk, crc32c, fragments, packet, SCTP, type Segment } from "./packets-support/build.ts";
import { programsAtClientVeth } from "./packets-support/test-run.ts";

const [DATA, INIT, INIT_ACK, SACK, ABORT, SHUTDOWN, SHUTDOWN_ACK, COOKIE_ECHO, COOKIE_ACK] = [
  0, 1, 2, 3, 6, 7, 8, 10, 11,
];
const TAG = 0xfa141ead;
const init = chunk(INIT, Buffer.from(TAG.toString(16).padEnd(32, "1"), "hex"));
const runs = { seed: 16, numRuns: 200 };

const lab = useLab({ cni: "routed" });
let web: Service;
let empty: Service;
let run: (hook: "ingress" | "egress", frame: Buffer) => Buffer;

beforeAll(async () => {
  const ports = [{ port: 80, protocol: "SCTP" } as const];
  [web, empty] = await Promise.all([lab.service({ ports, backends: [lab.podOnB] }), lab.service({ ports })]);
  const programs = await programsAtClientVeth(lab);
  run = (hook, frame) => programs[hook].testRun(frame).data;
});

it("has a reference CRC32c that gives the standard check value", () => {
  expect(crc32c(Buffer.from("123456789"))).toBe(0xe3069283);
});

describe.each(families)("$name", (family) => {
  const ethernet = Buffer.from(`${"00".repeat(12)}${family === ipv4 ? "0800" : "86dd"}`, "hex");
  const checksumAt = (family === ipv4 ? 20 : 40) + 8;
  const pass = (hook: "ingress" | "egress", sent: Buffer) =>
    run(hook, Buffer.concat([ethernet, sent])).subarray(ethernet.length);
  const replyTo = (to: Segment): Segment => ({
    ...to,
    src: to.dst,
    dst: to.src,
    sport: to.dport,
    dport: to.sport,
  });
  let nextPort = 40000;

  /** A packet with these chunks, each way, as the client and as the backend knows it. */
  function talk(sport: number, payload: Uint8Array, service = web) {
    const src = lab.client.address(family);
    const dialled: Segment = {
      protocol: SCTP,
      src,
      sport,
      dst: service.clusterIP(family),
      dport: 80,
      payload,
    };
    const served = { ...dialled, dst: lab.podOnB.address(family), dport: TARGET_PORT };
    return { dialled, served, answered: replyTo(served), heard: replyTo(dialled) };
  }

  function associate(): number {
    const { dialled, served } = talk(nextPort, init);
    expect(pass("ingress", packet(dialled))).toEqual(packet(served));
    return nextPort++;
  }

  const data = (maxLength: number) =>
    fc.uint8Array({ minLength: 13, maxLength, size: "max" }).map((value) => chunk(DATA, value));

  it("keeps the CRC right both ways, whatever the length", () => {
    const property = fc.property(fc.array(data(1100), { minLength: 1, maxLength: 3 }), (chunks) => {
      const { dialled, served, answered, heard } = talk(associate(), Buffer.concat(chunks));
      expect(pass("ingress", packet(dialled))).toEqual(packet(served));
      expect(pass("egress", packet(answered))).toEqual(packet(heard));
    });
    fc.assert(property, runs);
  });

  it("does the same for a chunk in fragments, also behind a SACK", () => {
    const property = fc.property(
      data(3000),
      fc.boolean(),
      fc.integer({ min: 5, max: 180 }),
      (big, sack, eights) => {
        const chunks = [...(sack ? [chunk(SACK, Buffer.alloc(12))] : []), big];
        const { dialled, served } = talk(associate(), Buffer.concat(chunks));
        const passed = fragments(dialled, 8 * eights).map((piece) => pass("ingress", piece));
        expect(passed).toEqual(fragments(served, 8 * eights));
      },
    );
    fc.assert(property, runs);
  });

  it("does not take a real CRC of zero for one that is left to the device", () => {
    const port = associate();
    const withTail = (tail: number) => {
      const value = Buffer.alloc(16);
      value.writeUInt32LE(tail >>> 0, 12);
      return talk(port, chunk(DATA, value));
    };
    // A last word that equals the CRC's register clears it. This one leaves all ones, which end as zero.
    const start = packet(withTail(0).dialled).fill(0, checksumAt, checksumAt + 4);
    const { dialled, served } = withTail(~crc32c(start.subarray(checksumAt - 8, -4)) ^ 0x641f6454);
    expect(packet(dialled).readUInt32LE(checksumAt)).toBe(0);
    expect(pass("ingress", packet(dialled))).toEqual(packet(served));
  });

  it("does not mend a packet that was damaged before", () => {
    const { dialled, served } = talk(associate(), chunk(DATA, Buffer.alloc(40)));
    const damaged = (segment: Segment) => packet(segment).fill(1, checksumAt + 20, checksumAt + 21);
    expect(pass("ingress", damaged(dialled))).toEqual(damaged(served));
  });

  it("answers an INIT with an ABORT when there is no backend", () => {
    const { dialled, heard } = talk(nextPort++, init, empty);
    const abort = packet({ ...heard, tag: TAG, payload: chunk(ABORT), id: 0, dontFragment: true });
    expect(pass("ingress", packet(dialled))).toEqual(abort);
  });

  it("shows in services and explain", async () => {
    const address = `${addressPort(web.clusterIP(family), 80)}/sctp`;
    expect(await cli(lab.nodeA, "services").output()).toContain(address);
    expect(await cliJson(lab.nodeA, "explain", address)).toMatchObject([
      { verdict: "served", path: "packet", frontend: { address }, backends: [{ eligible: true }] },
    ]);
  });

  it("opens no flow for anything but an INIT", () => {
    const stray = packet(talk(nextPort++, chunk(DATA, Buffer.alloc(16))).dialled);
    expect(pass("ingress", stray)).toEqual(stray);
  });

  it("follows the handshake, the shutdown and an abort", async () => {
    const steps: [from: "client" | "backend", chunks: number[], state: string][] = [
      ["backend", [INIT_ACK], "opening"],
      ["client", [COOKIE_ECHO, DATA], "opening"],
      ["backend", [COOKIE_ACK], "established"],
      ["client", [INIT], "established"],
      ["client", [SACK, SHUTDOWN], "half-closed"],
      ["backend", [DATA], "half-closed"],
      ["backend", [SHUTDOWN_ACK], "closed"],
    ];
    const aborted: typeof steps = [...steps.slice(0, 3), ["backend", [ABORT], "closed"]];
    const stories = [...steps.map((_, i) => steps.slice(0, i + 1)), aborted].map((story) => {
      const port = associate();
      for (const [from, types] of story) {
        const { dialled, answered } = talk(
          port,
          Buffer.concat(types.map((type) => chunk(type, Buffer.alloc(16)))),
        );
        pass(from === "client" ? "ingress" : "egress", packet(from === "client" ? dialled : answered));
      }
      return {
        client: addressPort(lab.client.address(family), port),
        protocol: "sctp",
        state: story.at(-1)?.[2],
      };
    });
    const flows: { client: string }[] = await cliJson(lab.nodeA, "flows");
    expect(stories.map(({ client }) => flows.find((flow) => flow.client === client))).toMatchObject(stories);
  });
});
