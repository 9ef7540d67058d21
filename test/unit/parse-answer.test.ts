import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseAnswer } from "../../src/sources/api/parse-answer.ts";

const trickyText = fc.string({ unit: fc.constantFrom('"', "\\", "[", "]", "\n", "é", '"managedFields":[') });

describe("an answer of the API server", () => {
  it("loses its managedFields and nothing else, whatever the strings hold", () => {
    const object = fc.record({ before: trickyText, manager: trickyText, key: trickyText, after: trickyText });
    const property = fc.property(fc.array(object, { minLength: 1 }), (objects) => {
      const items = objects.map(({ before, manager, key, after }) => ({
        annotations: { before },
        managedFields: [{ manager, fieldsV1: { [`k:${key}`]: {} } }, {}],
        externalIPs: [after],
      }));
      expect(parseAnswer(JSON.stringify(items))).toEqual(
        items.map((item) => ({ ...item, managedFields: [] })),
      );
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });

  it("is read whole if managedFields holds an array", () => {
    const sent = { metadata: { managedFields: [{ future: ["a"] }], name: "web" } };
    expect(parseAnswer(JSON.stringify(sent))).toEqual(sent);
  });

  it("may have more managedFields than fit in one object in etcd", () => {
    const keys = Array.from({ length: 100_000 }, (_, port) => [`k:{"port":${port},"protocol":"TCP"}`, {}]);
    const sent = { managedFields: [{ fieldsV1: Object.fromEntries(keys) }] };
    expect(parseAnswer(JSON.stringify(sent))).toEqual({ managedFields: [] });
  });
});
