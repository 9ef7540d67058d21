/** Generated packets through the real programs, with BPF_PROG_TEST_RUN. */
import fc from "fast-check";
import { beforeAll, describe, expect, it } from "vitest";
import type { BpfProgram } from "../../src/native.ts";
import { families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { watchDrops } from "../lab/maps.ts";
import { type Service, TARGET_PORT } from "../lab/objects/service.ts";
import {
  DESTINATION,
  FRAGMENT,
  fragments,
  packet,
  portUnreachable,
  ROUTING,
  type Segment,
  TCP,
  UDP,
} from "./packets-support/build.ts";
import { programsAtClientVeth } from "./packets-support/test-run.ts";

const NEXT = -1;
const SYN_ACK = 0x12;
const runs = { seed: 3, numRuns: 1000 };

const lab = useLab({ cni: "routed" });
let web: Service;
let ingress: BpfProgram;
let egress: BpfProgram;

beforeAll(async () => {
  web = await lab.service({ backends: [lab.podOnB] });
  ({ ingress, egress } = await programsAtClientVeth(lab));
});

describe.each(families)("$name", (family) => {
  const ethernet = Buffer.from(`${"00".repeat(12)}${family === ipv4 ? "0800" : "86dd"}`, "hex");
  // The kernel refuses to run a frame that is shorter than this.
  const ipHeader = family === ipv4 ? 20 : 40;

  function expectPass(program: BpfProgram, sent: Buffer, wanted: Buffer): void {
    const { result, data } = program.testRun(Buffer.concat([ethernet, sent]));
    expect(data.subarray(ethernet.length).toString("hex")).toBe(wanted.toString("hex"));
    expect(result).toBe(NEXT);
  }

  const shapes = fc.record({
    protocol: fc.constantFrom(TCP, UDP),
    sport: fc.integer({ min: 1024, max: 65535 }),
    ttl: fc.integer({ min: 1, max: 255 }),
    id: fc.integer({ min: 0, max: 65535 }),
    extras: fc.array(fc.constantFrom<number>(DESTINATION, ROUTING), { maxLength: 5 }),
    payload: fc.uint8Array({ maxLength: 300, size: "max" }),
    noChecksum: family === ipv4 ? fc.boolean() : fc.constant(false),
  });

  /** A request and its reply, each as the client and as the backend knows it. */
  const conversations = shapes.map((shape) => {
    const src = lab.client.address(family);
    const dialled: Segment = { ...shape, src, dst: web.clusterIP(family), dport: web.port };
    const served: Segment = { ...dialled, dst: lab.podOnB.address(family), dport: TARGET_PORT };
    const replyTo = (to: Segment): Segment => ({
      ...to,
      src: to.dst,
      dst: to.src,
      sport: to.dport,
      dport: to.sport,
      flags: SYN_ACK,
    });
    return { dialled, served, answered: replyTo(served), heard: replyTo(dialled) };
  });

  it("translates a request and undoes that in its reply", () => {
    const property = fc.property(conversations, ({ dialled, served, answered, heard }) => {
      expectPass(ingress, packet(dialled), packet(served));
      expectPass(egress, packet(answered), packet(heard));
    });
    fc.assert(property, runs);
  });

  it("does the same to fragments", () => {
    const property = fc.property(conversations, fc.integer({ min: 3, max: 20 }), (talk, eights) => {
      const ways = [
        [ingress, talk.dialled, talk.served],
        [egress, talk.answered, talk.heard],
      ] as const;
      for (const [program, from, to] of ways) {
        const wanted = fragments(to, 8 * eights);
        for (const [i, piece] of fragments(from, 8 * eights).entries()) {
          expectPass(program, piece, wanted[i] as Buffer);
        }
      }
    });
    fc.assert(property, runs);
  });

  it("gives back the original in an ICMP error, however short the quote", () => {
    const property = fc.property(conversations, fc.nat(40), ({ dialled, served, answered, heard }, more) => {
      const length = ipHeader + 8 * (dialled.extras?.length ?? 0) + 8 + more;
      // A quote that ends inside the TCP checksum keeps that one byte as it is.
      fc.pre(dialled.protocol === UDP || more !== 9);
      const about = (sent: Segment) =>
        portUnreachable({ src: sent.dst, dst: sent.src }, packet(sent).subarray(0, length));
      expectPass(ingress, packet(dialled), packet(served));
      expectPass(egress, about(served), about(dialled));
      expectPass(ingress, about(heard), about(answered));
    });
    fc.assert(property, runs);
  });

  it("leaves a truncated packet for the kernel to drop", () => {
    const property = fc.property(conversations, fc.nat(), ({ dialled }, n) => {
      const whole = packet(dialled);
      const short = whole.subarray(0, ipHeader + (n % (whole.length - ipHeader)));
      expectPass(ingress, short, short);
    });
    fc.assert(property, runs);
  });

  it("takes no ports from beyond the length that the IP header states", () => {
    const property = fc.property(conversations, fc.integer({ min: 1, max: 8 }), ({ dialled }, missing) => {
      const padded = packet({ ...dialled, payload: Buffer.alloc(0) });
      const at = family === ipv4 ? 2 : 4;
      padded.writeUInt16BE(padded.readUInt16BE(at) - missing, at);
      expectPass(ingress, padded, padded);
    });
    fc.assert(property, runs);
  });

  if (family !== ipv4) {
    it("leaves a packet with two fragment headers alone", () => {
      const property = fc.property(conversations, ({ dialled }) => {
        const nested = packet({ ...dialled, extras: [FRAGMENT, FRAGMENT] });
        expectPass(ingress, nested, nested);
      });
      fc.assert(property, { ...runs, numRuns: 20 });
    });
  }

  it("passes what is not ours unchanged: random, damaged or truncated", () => {
    const drops = watchDrops(lab.nodeA);
    const damage = fc.array(fc.tuple(fc.nat(80), fc.nat(255)), { maxLength: 4 });
    const damaged = fc.tuple(conversations, damage, fc.boolean()).map(([{ dialled }, changes, error]) => {
      const foreign = { ...dialled, dst: lab.outside.address(family) };
      const bytes = error
        ? portUnreachable({ src: foreign.dst, dst: foreign.src }, packet(foreign))
        : packet(foreign);
      for (const [at, value] of changes) bytes[at % bytes.length] = value;
      return bytes;
    });
    const random = fc.uint8Array({ minLength: ipHeader, maxLength: 200, size: "max" }).map((bytes) => {
      bytes[0] = (family === ipv4 ? 0x40 : 0x60) | ((bytes[0] as number) & 15);
      return Buffer.from(bytes);
    });
    const property = fc.property(fc.oneof(damaged, random), fc.nat(500), (whole, keep) => {
      const bytes = whole.subarray(0, ipHeader + keep);
      expectPass(ingress, bytes, bytes);
      expectPass(egress, bytes, bytes);
    });
    fc.assert(property, { ...runs, numRuns: 4000 });
    expect(drops()).toEqual({});
  });
});
