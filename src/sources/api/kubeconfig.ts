import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Cluster, User } from "@kubernetes/client-node";
import { parse } from "yaml";
import * as z from "zod";
import { Fault, messageOf } from "../../fault.ts";
import { expectation, explain, fieldAt } from "../../model/problem.ts";
import { oneLine, shown } from "../../model/text.ts";
import { decode } from "../files/document.ts";

/** The server and credentials to use, with absolute paths. */
export interface Entries {
  readonly cluster: Cluster;
  readonly user: User;
  /** What kubeadm writes for kube-proxy. */
  readonly tokenFile: string | undefined;
}

const text = z
  .string()
  .nullish()
  .transform((value) => value || undefined);
const clusterSchema = z.object({
  server: z.string(),
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": z.boolean().nullish(),
  "tls-server-name": text,
  "proxy-url": text,
});
const userSchema = z.object({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  "token-file": text,
  username: text,
  password: text,
  as: text,
  exec: z.unknown().optional(),
  "auth-provider": z.unknown().optional(),
});
const name = z.coerce.string();
const schema = z.object({
  "current-context": name.nullish(),
  contexts: z.array(z.object({ name, context: z.object({ cluster: name, user: name.nullish() }) })).nullish(),
  clusters: z.array(z.object({ name, cluster: clusterSchema })).nullish(),
  users: z.array(z.object({ name, user: userSchema.nullish() })).nullish(),
});

/** No error quotes the file, which holds secrets. */
function read(path: string): z.infer<typeof schema> {
  const content = decode(readFileSync(path));
  if (content.trim() === "") throw new Error("it is empty");
  const written: unknown = parse(content, { logLevel: "error", merge: true });
  const result = schema.safeParse(written, { error: expectation });
  if (result.success) return result.data;
  const { path: field = [], message = "" } = result.error.issues[0] ?? {};
  throw new Error(
    explain({ path: field, cause: fieldAt(written, ...field) === undefined ? "is missing" : message }),
  );
}

/** Reads the current context. KubeConfig could, but its package costs 80 MB and half a second to load. */
export function readKubeconfig(path: string): Entries {
  const fault = (what: string): Fault => new Fault(`The kubeconfig ${oneLine(path)} ${what}.`);
  let config: z.infer<typeof schema>;
  try {
    config = read(path);
  } catch (error) {
    // A YAML error goes on to quote the file.
    const cause = oneLine(messageOf(error).split("\n", 1)[0] ?? "");
    throw fault(`cannot be read: ${cause}. Correct it, or pass another with --kubeconfig`);
  }
  const find = <T extends { name: string }>(
    what: string,
    list: T[] | null | undefined,
    wanted: string,
  ): T => {
    const found = list?.find((each) => each.name === wanted);
    if (found) return found;
    throw fault(
      `uses the ${what} ${shown(wanted)} but does not define it. Add it, or choose another context`,
    );
  };
  const current = config["current-context"];
  if (!current) throw fault("has no current context. Choose one with kubectl config use-context");
  const { context } = find("context", config.contexts, current);
  const { cluster } = find("cluster", config.clusters, context.cluster);
  const user = context.user ? find("user", config.users, context.user).user : undefined;
  const file = (relative: string | undefined): string | undefined =>
    relative && resolve(dirname(path), relative);
  return {
    cluster: {
      name: "cluster",
      server: cluster.server,
      caFile: file(cluster["certificate-authority"]),
      caData: cluster["certificate-authority-data"],
      skipTLSVerify: cluster["insecure-skip-tls-verify"] ?? false,
      tlsServerName: cluster["tls-server-name"],
      proxyUrl: cluster["proxy-url"],
    },
    user: {
      name: "user",
      certFile: file(user?.["client-certificate"]),
      certData: user?.["client-certificate-data"],
      keyFile: file(user?.["client-key"]),
      keyData: user?.["client-key-data"],
      token: user?.token?.trim(),
      username: user?.username,
      password: user?.password,
      impersonateUser: user?.as,
      exec: user?.exec,
      authProvider: user?.["auth-provider"],
    },
    tokenFile: file(user?.tokenFile ?? user?.["token-file"]),
  };
}
