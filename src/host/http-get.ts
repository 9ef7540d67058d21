import { get } from "node:http";
import { text } from "node:stream/consumers";

const LOOPBACK: Readonly<Record<string, string>> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

/** Asks a server of this node, by the address that it listens on. Undefined unless it answers 200 in time. */
export function getText(
  { host, port }: { readonly host: string; readonly port: number },
  path: string,
): Promise<string | undefined> {
  return new Promise<string | undefined>((resolve, reject) => {
    const options = {
      host: LOOPBACK[host] ?? host,
      port,
      path,
      agent: false,
      signal: AbortSignal.timeout(3000),
    };
    get(options, (response) =>
      text(response).then((body) => resolve(response.statusCode === 200 ? body : undefined), reject),
    ).on("error", reject);
  }).catch(() => undefined);
}
