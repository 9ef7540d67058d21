/** Tables of notes through the ingress program of a node that keeps clients. */
import { beforeAll, describe, expect, it } from "vitest";
import type { Tables } from "../../../src/datapath/maps/tables.ts";
import { writeKeys } from "../../../src/features/keep/keys.ts";
import { KEEP_OBJECT_PATH } from "../../../src/features/keep/maps.ts";
import { LAB_KEY } from "../../lab/cluster-key.ts";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { type Claim, notePacket, signedNote, type Wire } from "../keep/forge.ts";
import { packet, TCP, UDP } from "../packets-support/build.ts";
import { useScene } from "./scene.ts";
import { PASS, Programs } from "./support.ts";

const programs = use(() => Programs.start());
/** The TTL that says a note has gone ahead. */
const OPENS = 176;
let tables: Tables;

beforeAll(async () => {
  tables = await programs.loaded.addObject(KEEP_OBJECT_PATH);
  writeKeys(tables, [LAB_KEY]);
});

/** The reason for which the packet is dropped, or "passes", or "taken" for a note that is. */
function outcomeOf(bytes: Buffer): string {
  const before = new Map(tables.drops.entries());
  const { verdict } = programs.run("fl_keep_ingress", bytes);
  const [reason] = [...tables.drops.entries()].find(([each, count]) => count !== before.get(each)) ?? [];
  return reason ?? (verdict === PASS ? "passes" : "taken");
}

describe.each(families)("$name", (family) => {
  const { address, segment, send } = useScene(programs, family);

  describe.each([
    { name: "TCP", protocol: TCP },
    { name: "UDP", protocol: UDP },
  ] as const)("$name", ({ protocol }) => {
    const claim = (changes: Partial<Claim> = {}): Claim => ({
      client: address("outside"),
      frontend: address("balancer"),
      ...changes,
    });
    /** To a process of this node. A test run has no routes, so the note is never for a pod. */
    const newWire = (from: "otherNode" | "pod" = "otherNode"): Wire => {
      const wire = segment(from, "node", { protocol, dport: 8080, payload: Buffer.alloc(0) });
      send(wire);
      return wire;
    };

    // biome-ignore format: one case to a row
    it.each<[string, Partial<Claim>, note: string, packet: string]>([
      ["is 170 s old", { ageSeconds: 170 }, "stale_note", "stale_note"],
      ["is 170 s early", { ageSeconds: -170 }, "stale_note", "stale_note"],
      ["has a key that is not known", { key: "a guess" }, "bad_note", "passes"],
      ["names this node", { client: address("node") }, "declined_note", "passes"],
      ["names a pod", { client: address("remotePod") }, "declined_note", "passes"],
      ["names localhost", { client: family.loopback }, "declined_note", "passes"],
    ])("a note that %s", (_, changes, note, itsPacket) => {
      const wire = newWire();
      const marked = packet({ ...wire, ttl: OPENS });
      expect(outcomeOf(notePacket(wire, signedNote(wire, claim(changes))))).toBe(note);
      // A datagram is named by a hash of its bytes, which the forged note lacks.
      if (protocol === TCP) expect(outcomeOf(marked)).toBe(itsPacket);
    });

    it("takes no note that is altered, or is replayed on another tuple", () => {
      const wire = newWire();
      const good = signedNote(wire, claim());
      const altered = Array.from(good.keys(), (at) =>
        Buffer.from(good).fill(good.readUInt8(at) ^ 1, at, at + 1),
      );
      const elsewhere = [
        { sport: wire.sport + 1 },
        { dport: wire.dport + 1 },
        { src: address("there") },
        { dst: address("here") },
        { protocol: protocol === TCP ? UDP : TCP },
      ].map((other) => signedNote({ ...wire, ...other }, claim()));
      const outcomes = [...altered, ...elsewhere].map((note) => outcomeOf(notePacket(wire, note)));
      expect(new Set(outcomes)).toEqual(new Set(["bad_note"]));
    });

    it("takes no note from a pod, however well it is signed", () => {
      const wire = newWire("pod");
      expect(outcomeOf(notePacket(wire, signedNote(wire, claim())))).toBe("bad_note");
    });

    it.each([
      [144, "passes"],
      [145, "missing_note"],
      [OPENS, "missing_note"],
      [177, "passes"],
    ])("a packet with the TTL %d and no note: %s", (ttl, wanted) => {
      expect(outcomeOf(packet({ ...newWire(), ttl }))).toBe(wanted);
    });
  });
});
