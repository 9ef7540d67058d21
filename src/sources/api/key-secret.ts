import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { messageOf } from "../../fault.ts";
import { fieldAt } from "../../model/problem.ts";
import { type ApiClient, ApiError } from "./client.ts";

/** Tells the chart that the key is not one of its own to carry over. */
const MADE_BY = "fairlead/key-made-by";
const [CONFLICT, RETRY_MS] = [409, 5000];

async function readOrFill(client: ApiClient, path: string): Promise<string> {
  const secret = await client.request({ path });
  const stored = fieldAt(secret, "data", "keys");
  if (typeof stored === "string" && stored !== "") return Buffer.from(stored, "base64").toString();
  const keys = randomBytes(32).toString("base64");
  // With the version, only the first of the agents that race succeeds.
  const metadata = {
    resourceVersion: fieldAt(secret, "metadata", "resourceVersion"),
    annotations: { [MADE_BY]: "agent" },
  };
  const body = { metadata, stringData: { keys } };
  await client.request({ method: "PATCH", path, body, contentType: "application/merge-patch+json" });
  return keys;
}

/** Gives the text of the Secret's entry "keys". If that is empty, it first puts a random key there. */
export async function ensureKey(
  client: ApiClient,
  { namespace, name }: { readonly namespace: string; readonly name: string },
  log: Logger,
): Promise<string> {
  for (let complaint = ""; ; ) {
    try {
      return await readOrFill(client, `/api/v1/namespaces/${namespace}/secrets/${name}`);
    } catch (error) {
      if (error instanceof ApiError && error.status === CONFLICT) continue;
      if (messageOf(error) !== complaint)
        log.warn(
          `Cannot make the cluster key in ${namespace}/${name}: ${messageOf(error)}. It will be tried again.`,
        );
      complaint = messageOf(error);
      await sleep(RETRY_MS, undefined, { ref: false });
    }
  }
}
