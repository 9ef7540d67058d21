import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { ServiceRecord } from "../../src/model/records.ts";
import { readPortRanges } from "../../src/plan/port-ranges.ts";
import { blocksOf, showSpan } from "../../src/plan/port-spans.ts";
import { readExternalRanges } from "../../src/plan/source-ranges.ts";

const annotated = (name: string, value: unknown) =>
  ({ annotations: { [`fairlead/${name}`]: value } }) as ServiceRecord;

describe("fairlead/port-ranges", () => {
  const read = (value: unknown) => readPortRanges(annotated("port-ranges", value));

  it.each([
    ["10000-20000/udp,30000-30100/tcp", ["TCP 30000-30100", "UDP 10000-20000"]],
    [" 5060/UDP ,\r\n\t1-65535/Sctp,\n", ["UDP 5060", "SCTP 1-65535"]],
    ["20-30,1-9,10-12,25-40", ["TCP 1-12,20-40"]],
    ["", []],
  ])("reads %j", (text, wanted) => {
    const { ports, notice } = read(text);
    expect(ports.map(({ protocol, spans }) => `${protocol} ${spans.map(showSpan)}`)).toEqual(wanted);
    expect(notice).toBeUndefined();
  });

  it.each([
    ["0-10", '"0-10" is not'],
    ["1-65536", '"1-65536" is not'],
    ["5,20-10/udp", '"20-10/udp" is not'],
    ["10:20", '"10:20" is not'],
    ["10-20/icmp", '"10-20/icmp" is not'],
    ["1-2\u001b[2J", "1-2\\u001b[2J"],
    [5060, "5060 is not text"],
    [Array(101).fill("1").join(), "more than 100"],
  ])("ignores all of %j, and says why", (value, why) => {
    expect(read(value)).toMatchObject({ ports: [], notice: { message: expect.stringContaining(why) } });
  });

  it("cuts any range into at most 30 prefixes that cover just it", () => {
    const port = fc.integer({ min: 1, max: 65535 });
    const property = fc.property(port, port, (a, b) => {
      const blocks = blocksOf({ first: Math.min(a, b), last: Math.max(a, b) });
      expect(blocks.length).toBeLessThanOrEqual(30);
      let next = Math.min(a, b);
      for (const { first, last } of blocks) {
        const size = last - first + 1;
        expect([first, first % size, size & (size - 1)]).toEqual([next, 0, 0]);
        next = last + 1;
      }
      expect(next).toBe(Math.max(a, b) + 1);
    });
    fc.assert(property, { seed: 16, numRuns: 300 });
  });
});

describe("fairlead/source-ranges", () => {
  const read = (value: unknown) => readExternalRanges(annotated("source-ranges", value), 3);

  it("reads CIDRs however they are spaced and spelt, each once", () => {
    expect(read("10.0.0.0/8, 10.1.2.3/8,\r\n FD00::1/64,")).toEqual({ cidrs: ["10.0.0.0/8", "fd00::/64"] });
  });

  it.each([
    ["10.0.0.0/8,10.0.0.1", '"10.0.0.1" is not a CIDR'],
    [" ", "it is empty"],
    ["::/0,::/1,::/2,::/3", "more than 3 ranges"],
    [null, "null is not text"],
    [["10.0.0.0/8"], "a list is not text"],
  ])("takes nothing from %j, and says why", (value, why) => {
    expect(read(value)).toMatchObject({ cidrs: [], notice: { message: expect.stringContaining(why) } });
  });
});
