import { cycle } from "../../lab/addresses.ts";
import { families, protocols } from "../../lab/family.ts";
import type { Lab } from "../../lab/lab.ts";
import { sliceObject } from "../../lab/objects/build.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { ApiObject } from "../../lab/objects/store.ts";

const nextPort = cycle(9000, 9999);

/** A backend of a Service with the default port, which is a port of pod-b with a name and slices of its own. */
async function backendOf(lab: Lab, web: Service): Promise<{ name: string; slices: ApiObject[] }> {
  const port = nextPort();
  const name = `port-${port}`;
  await lab.podOnB.serve(port, { name });
  const ports = protocols.map((protocol) => ({ name: `${protocol.toLowerCase()}-80`, protocol, port }));
  const slices = families.map((family) => {
    const endpoint = { addresses: [lab.podOnB.address(family)], nodeName: lab.nodeB.name };
    const slice = sliceObject(web.name, family, ports, [endpoint]);
    return { ...slice, metadata: { ...slice.metadata, name: `${slice.metadata.name}-${port}` } };
  });
  return { name, slices };
}

/** Gives the slices of each by its name. */
export async function addBackends(lab: Lab, web: Service, count: number): Promise<Map<string, ApiObject[]>> {
  const backends = await Promise.all(Array.from({ length: count }, () => backendOf(lab, web)));
  await lab.apply(...backends.flatMap(({ slices }) => slices));
  return new Map(backends.map(({ name, slices }) => [name, slices]));
}
