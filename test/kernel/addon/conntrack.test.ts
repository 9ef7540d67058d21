import { describe, expect, it } from "vitest";
import { inChild, printed } from "./setup.ts";

describe.each([
  { family: "IPv4", host: "10.0.0." },
  { family: "IPv6", host: "fd00::" },
])("conntrack over $family", ({ family, host }) => {
  const prelude = `
    const assert = require("node:assert"), family = "${family}", conntrack = native.openConntrack();
    const entry = (sport, protocol = "udp", zone = 0) => ({
      original: { protocol, src: "${host}1", sport, dst: "${host}2", dport: 80, zone },
      reply: { protocol, src: "${host}3", sport: 8080 + (sport % 2), dst: "${host}4", dport: sport, zone: 0 },
      seconds: 100, mark: 7, status: 6, state: protocol === "tcp" ? 3 : 0, liberal: true,
    });
    const batches = (filter) => {
      conntrack.list({ family, status: 0x20, ...filter });
      const all = [];
      for (let batch; (batch = conntrack.nextEntries()); ) all.push(batch);
      return all;
    };`;

  it("creates an entry with NAT and a zone, and finds and deletes it by either tuple", () => {
    const script = `${prelude}
      const made = entry(1000, "tcp", 9), { original, reply } = made;
      console.log(conntrack.create(made), conntrack.create(made), conntrack.find({ ...original, zone: 0 }));
      const found = conntrack.find(reply);
      assert.deepStrictEqual([found.original, found.reply, found.mark, found.state], [original, reply, 7, 3]);
      assert.match(sh("conntrack -L -f ${family.toLowerCase()} --dst-nat --src-nat 2>&1"), /ESTABLISHED.*zone-orig=9.*ASSURED/);
      console.log(conntrack.delete(original), conntrack.delete(reply));`;
    expect(inChild(script)).toEqual(printed("true false undefined\ntrue false"));
  });

  it("lists in small batches what a filter matches, also after a listing that was left", () => {
    const script = `${prelude}
      for (let port = 1; port <= 1000; port++) conntrack.create(entry(port, port > 900 ? "tcp" : "udp"));
      conntrack.list({ family, status: 0 });
      conntrack.nextEntries();
      assert(batches({}).every((batch) => batch.length < 250));
      const filters = [{}, { protocol: "tcp" }, { protocol: "udp", replyPort: 8081 }, { status: 0x01 }];
      console.log(filters.map((filter) => batches(filter).flat().length).join());`;
    expect(inChild(script)).toEqual(printed("1000,100,450,0"));
  });

  it("refuses wrong arguments, and use after close", () => {
    const script = `${prelude}
      const { original } = entry(1);
      const code = (call) => { try { call(); } catch (error) { return error.code; } };
      const wrong = [{ src: "nowhere" }, { src: "::2", dst: "10.0.0.2" }, { sport: 65536 }, { dst: 1 }];
      console.log(wrong.map((fields) => code(() => conntrack.find({ ...original, ...fields }))).join());
      conntrack.close();
      console.log(code(() => conntrack.delete(original)));`;
    expect(inChild(script)).toEqual(
      printed("ERR_OUT_OF_RANGE,ERR_OUT_OF_RANGE,ERR_OUT_OF_RANGE,ERR_INVALID_ARG_TYPE\nERR_CLOSED"),
    );
  });
});
