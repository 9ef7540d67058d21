import { expect } from "vitest";
import type { Lab } from "./lab.ts";
import type { Service } from "./objects/service.ts";
import type { Path } from "./table.ts";

/** Opens some UDP flows on each path, in each family. */
export async function openUdpFlows(lab: Lab, web: Service, paths: readonly Path<Service>[], each = 1) {
  const flows = await Promise.all(
    paths.flatMap((path) =>
      lab.families.flatMap((family) =>
        Array.from({ length: each }, async (_, i) => ({
          name: `${path.name}, ${family.name}, ${i}`,
          socket: await path.from(lab).open(...path.to(lab, web, family), { protocol: "UDP" }),
        })),
      ),
    ),
  );
  const ask = (timeout?: number) =>
    Promise.all(
      flows.map(async ({ name, socket }) => ({ name, ...(await socket.ask(timeout ? { timeout } : {})) })),
    );
  const first = await ask();
  expect(first.filter(({ error }) => error)).toEqual([]);
  return {
    /** Each has the backend that it had, which sees the same source address and port. */
    expectUnchanged: async () => expect(await ask()).toEqual(first),
    expectUnanswered: async () => expect((await ask(200)).filter((answer) => !answer.error)).toEqual([]),
    expectBackend: async (backend: { name: string }) =>
      expect((await ask()).filter((answer) => answer.backend !== backend.name)).toEqual([]),
  };
}
