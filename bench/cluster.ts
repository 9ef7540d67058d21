/** API servers that hold thousands of Services. Filling one takes minutes, so its etcd is kept. */
import { createHash } from "node:crypto";
import { existsSync, renameSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { ApiServer } from "../test/lab/api/server.ts";
import { clusterObjects, range } from "./objects.ts";
import { progress } from "./progress.ts";

const WRITERS = 16;

/** Gives the folder with the cluster's etcd files. */
export async function prepareCluster(services: number): Promise<string> {
  const objects = clusterObjects(services);
  const digest = createHash("sha256").update(JSON.stringify(objects)).digest("hex").slice(0, 12);
  const folder = fileURLToPath(new URL(`../.tools/bench/etcd-${services}-${digest}`, import.meta.url));
  if (existsSync(folder)) return folder;

  const api = await ApiServer.start();
  try {
    const queue = objects.entries();
    const write = async (): Promise<void> => {
      for (const [index, object] of queue) {
        if (index % 4000 === 0) progress(`Filling a cluster of ${services} Services`, index, objects.length);
        await api.client.create(object);
      }
    };
    await Promise.all(range(WRITERS).map(write));
    rmSync(`${folder}.part`, { recursive: true, force: true });
    await api.save(`${folder}.part`);
    renameSync(`${folder}.part`, folder);
    return folder;
  } finally {
    await api.close();
  }
}
