/** Tables of packets that meet an entry of the cache, in tc and in XDP. */
import ipaddr from "ipaddr.js";
import { beforeAll, describe, expect, it } from "vitest";
import { now, SECOND } from "../../../src/clock.ts";
import { codecFor } from "../../../src/datapath/maps/codec.ts";
import type { Table } from "../../../src/datapath/maps/table.ts";
import { CACHE_OBJECT_PATH } from "../../../src/features/cache/maps.ts";
import { loadNative } from "../../../src/native.ts";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { checksum, fragments, HOP_BY_HOP, packet, type Segment, TCP, UDP } from "../packets-support/build.ts";
import { useScene } from "./scene.ts";
import { DEVICE, frameOf, PASS, Programs } from "./support.ts";

const programs = use(() => Programs.start());
const NEXT_MACS = Buffer.from("020000000001020000000002", "hex");
const ACK = 0x10;
let cache: Table<object, object>;
let blank: object;

beforeAll(async () => {
  ({ cache } = (await programs.loaded.addObject(CACHE_OBJECT_PATH)) as unknown as { cache: typeof cache });
  const type = loadNative().openObject(CACHE_OBJECT_PATH).struct("cache_entry");
  blank = codecFor(type).read(Buffer.alloc(type.size), 0) as object;
  programs.loaded.tables.fast_path.set(0, { until: 0n, udp: true, tcp: true, xdpOnly: false, generation: 1 });
});

/** As a ones' complement sum, in the programs' byte order. */
function change(before: Buffer, after: Buffer): number {
  const sum =
    0xffff -
    checksum(
      after,
      before.map((byte) => ~byte),
    );
  return Buffer.of(sum >> 8, sum & 255).readUInt16LE();
}

/** Writes the entry that would be learnt from a packet that came in as `was`, and was routed on as `is`. */
function learn(was: Segment, is: Segment, fields: object): void {
  const tupleOf = (ends: Segment) => ({ ...ends, protocol: ends.protocol === TCP ? "tcp" : "udp" });
  const addresses = ({ src, dst }: Segment) =>
    Buffer.from([src, dst].flatMap((a) => ipaddr.parse(a).toByteArray()));
  const ports = ({ sport, dport }: Segment) => Buffer.of(sport >> 8, sport & 255, dport >> 8, dport & 255);
  cache.set(tupleOf(was), {
    ...blank,
    signature: { ifindex: DEVICE, mark: 0, macs: new Uint16Array(6), ttl: 64, dscp: 0 },
    to: tupleOf(is),
    until: now() + 10n * SECOND,
    generation: 1,
    longest: packet(was).length,
    ifindex: DEVICE,
    macs: new Uint16Array(Uint8Array.from(NEXT_MACS).buffer),
    addressChange: change(addresses(was), addresses(is)),
    portChange: change(ports(was), ports(is)),
    routed: true,
    translated: true,
    forXdp: true,
    ...fields,
  });
}

/** Each program, with its verdicts for a packet that it has carried and for one that it leaves alone. */
const HOOKS = [
  { name: "tc", program: "fl_cache_in", verdicts: { 7: "carried", [PASS]: "left" } },
  { name: "XDP", program: "fl_xdp", verdicts: { 3: "carried", 2: "left" } },
] as const;

describe.each(families)("$name", (family) => {
  const { address, segment } = useScene(programs, family);

  describe.each(HOOKS)("$name", ({ program, verdicts }) => {
    /** Throws if a packet is carried with a wrong byte, or is changed though it is left. */
    function outcome(
      protocol: Segment["protocol"],
      entry: object,
      fields: Partial<Segment>,
      build = packet,
    ): string {
      const was = segment("outside", "balancer", { protocol, flags: ACK, payload: Buffer.alloc(64, 7) });
      const ends = { src: address("node"), dst: address("there"), sport: 61000, dport: 8080 };
      learn(was, { ...was, ...ends }, entry);
      const frame = frameOf(build({ ...was, ...fields }));
      const { result, data } = programs.loaded.program(program).testRun(frame);
      const verdict = (verdicts as Record<number, string>)[result] ?? `verdict ${result}`;
      const carried = frameOf(packet({ ...was, ...fields, ...ends, ttl: 63 }), NEXT_MACS);
      expect(data.toString("hex")).toBe((verdict === "carried" ? carried : frame).toString("hex"));
      return verdict;
    }

    // biome-ignore format: one case to a row
    it.each<[string, entry: object, Partial<Segment>, string]>([
      ["a packet like the one that was learnt", {}, {}, "carried"],
      ["a shorter one", {}, { payload: Buffer.from("odd") }, "carried"],
      ["a longer one", {}, { payload: Buffer.alloc(65) }, "left"],
      ["another TTL", {}, { ttl: 65 }, "left"],
      ["options or extension headers", { longest: 1500 }, { extras: [HOP_BY_HOP] }, "left"],
      ["another port", {}, { dport: 81 }, "left"],
      ["an entry that has ended", { until: 1n }, {}, "left"],
      ["an entry from before a device changed", { generation: 0 }, {}, "left"],
      ["an entry from before a Service changed", { version: 7n }, {}, "left"],
      ["an entry of another device", { signature: { ifindex: DEVICE + 1, mark: 0, macs: new Uint16Array(6), ttl: 64, dscp: 0 } }, {}, "left"],
      ["an entry of another sender", { signature: { ifindex: DEVICE, mark: 0, macs: new Uint16Array(6).fill(2), ttl: 64, dscp: 0 } }, {}, "left"],
    ])("%s", (_, entry, fields, wanted) => {
      expect([outcome(TCP, entry, fields), outcome(UDP, entry, fields)]).toEqual([wanted, wanted]);
    });

    it.each([0x02, 0x12, 0x11, 0x14])("leaves a segment with the flags %i to the stack", (flags) => {
      expect(outcome(TCP, {}, { flags })).toBe("left");
    });

    it("keeps a datagram with no checksum so, and leaves a fragment", () => {
      const first = (sent: Segment) => fragments(sent, 40)[0] as Buffer;
      expect([outcome(UDP, {}, { noChecksum: true }), outcome(UDP, {}, {}, first)]).toEqual([
        "carried",
        "left",
      ]);
    });
  });
});
