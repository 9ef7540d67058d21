import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { codeOf, messageOf } from "../../fault.ts";
import { keyOf, readObject, titleOf } from "../../model/objects.ts";
import { check, explain, fieldAt } from "../../model/problem.ts";
import type { Kind } from "../../model/records.ts";
import { oneLine } from "../../model/text.ts";
import { runInSlices } from "../../time-slices.ts";
import type { SourceContext } from "../source.ts";
import { type ApiClient, ApiError, ReadTimeout } from "./client.ts";

export interface Resource {
  readonly kind: Kind;
  /** As an RBAC rule names it. */
  readonly name: string;
  readonly path: string;
  readonly selectors: Readonly<Record<string, string>>;
  /** For a resource that the agent can do without: what it means if RBAC forbids it. */
  readonly ifForbidden?: string;
  /** The same if the server is too old to have it. */
  readonly ifAbsent?: string;
  /** For a resource that is read as a Table, in place of a list and of an event's object. */
  readonly table?: { readonly accept: string; objectsOf(table: unknown): unknown[] };
}

export interface ApiTuning {
  readonly pageSize: number;
  /** A connection that sends nothing for this long is made anew. */
  readonly silenceMs: number;
  /** The server is asked to end each watch after one to two times this. */
  readonly watchSeconds: number;
  readonly minBackoffMs: number;
  /** Also how long an attempt must last for the backoff to start over. */
  readonly maxBackoffMs: number;
}

/** A mistaken Retry-After must not leave the node stale for hours. */
const MAX_RETRY_AFTER_MS = 120_000;

/** A server gains a resource only by an upgrade, so it is asked this many times less often. */
const ABSENT_SLOWDOWN = 20;

const listPage = z.object({
  metadata: z.object({ resourceVersion: z.string().min(1), continue: z.string().nullish() }),
  items: z.array(z.unknown()).nullable(),
});

/** Jitter keeps the nodes of a cluster from all coming back at the same instant. */
export function backoff(failures: number, { minBackoffMs, maxBackoffMs }: ApiTuning): number {
  return Math.min(minBackoffMs * 2 ** failures, maxBackoffMs) * (0.5 + Math.random() / 2);
}

/** Keeps the store's records of one kind equal to the API server's objects. */
export class ListWatch {
  readonly #client: ApiClient;
  readonly #resource: Resource;
  readonly #context: SourceContext;
  readonly #tuning: ApiTuning;
  /** Where the next watch resumes. Undefined when only a list can tell the state. */
  #version: string | undefined;
  /** The list that is under way: the keys so far, and the token for its next page. */
  #listing: { keys: Set<string>; next?: string; paged: boolean } = { keys: new Set(), paged: true };
  #failures: number = 0;
  #warnedUnavailable: boolean = false;

  constructor(client: ApiClient, resource: Resource, context: SourceContext, tuning: ApiTuning) {
    this.#client = client;
    this.#resource = resource;
    this.#context = context;
    this.#tuning = tuning;
  }

  /** Runs until the signal aborts, and never rejects. `onUnavailable` is for an optional resource only. */
  async run(onListed: () => void, onUnavailable: () => void): Promise<void> {
    const { signal } = this.#context;
    while (!signal.aborted) {
      const pause = await this.#attempt(onListed, onUnavailable);
      await sleep(pause, undefined, { signal }).catch(() => undefined);
    }
  }

  /** One list or one watch. Gives the pause before the next. */
  async #attempt(onListed: () => void, onUnavailable: () => void): Promise<number> {
    const version = this.#version;
    try {
      if (version !== undefined) return await this.#timedWatch(version);
      await this.#list();
      onListed();
      return 0;
    } catch (error) {
      if (this.#context.signal.aborted) return 0;
      return this.#afterFailure(version === undefined ? "list" : "watch", error, onUnavailable);
    }
  }

  /** Gives the pause before the next attempt. */
  #afterFailure(verb: string, error: unknown, onUnavailable: () => void): number {
    const asked = error instanceof ApiError ? Math.min(error.retryAfterMs, MAX_RETRY_AFTER_MS) : 0;
    const pause = asked + backoff(this.#failures++, this.#tuning);
    if (error instanceof ApiError) this.#afterRefusal(error);
    const absent = this.#isAbsent(error);
    if (absent || this.#mayGoWithout(error)) onUnavailable();
    else this.#report(verb, error, pause);
    return absent ? pause * ABSENT_SLOWDOWN : pause;
  }

  #afterRefusal(error: ApiError): void {
    // An optional resource may be forgotten while it cannot be read, and then comes back only by a list.
    const wasForgotten = this.#resource.ifForbidden !== undefined && [403, 404].includes(error.status);
    if (isStale(error) || wasForgotten) this.#version = undefined;
    // A busy server is asked for the same page again. Starting over each time, a long list might never end.
    if (!this.#listing.next || error.status === 429 || error.retryAfterMs > 0) return;
    // As in client-go, a list that expired between pages is taken in one piece, which cannot expire.
    this.#listing = { keys: new Set(), paged: error.status !== 410 };
  }

  async #list(): Promise<void> {
    const { kind, path, selectors, table } = this.#resource;
    const { store, signal, log } = this.#context;
    const { pageSize, silenceMs } = this.#tuning;
    const listing = this.#listing;
    const { keys } = listing;
    // An unpaged list is tried only once, since a large one may be more than the server can send in time.
    if (!listing.paged) this.#listing = { keys: new Set(), paged: true };
    // No resourceVersion: with "0" the server would not page, and could answer from the past.
    const ask = (next: string | undefined): Promise<unknown> => {
      const query = {
        ...selectors,
        ...(listing.paged && { limit: String(pageSize) }),
        ...(next && { continue: next }),
      };
      return this.#client.request({ path, query, accept: table?.accept, signal, silenceMs });
    };
    let version = "";
    for (let asked: Promise<unknown> | undefined = ask(listing.next); asked; ) {
      const answer: unknown = await asked;
      const { metadata, items } = check(
        listPage,
        table ? { metadata: fieldAt(answer, "metadata"), items: table.objectsOf(answer) } : answer,
      );
      // The server prepares the next page while this one is read. Its failure waits for the next turn.
      asked = metadata.continue ? ask(metadata.continue) : undefined;
      asked?.catch(() => {});
      await runInSlices(this.#putAll(items ?? [], keys));
      listing.next = metadata.continue ?? "";
      version = metadata.resourceVersion;
    }
    this.#listing = { keys: new Set(), paged: true };
    this.#warnedUnavailable = false;
    signal.throwIfAborted();
    store.retain(kind, keys);
    this.#version = version;
    log.info({ resource: this.#resource.name, count: keys.size }, `Listed ${this.#resource.name}`);
  }

  async #timedWatch(version: string): Promise<number> {
    const started = performance.now();
    const lasted = (): boolean => performance.now() - started >= this.#tuning.maxBackoffMs;
    try {
      await this.#watch(version);
    } catch (error) {
      // The server need not send bookmarks, so a silent watch is no error. It is resumed, which loses no event.
      if (!(error instanceof ReadTimeout && error.accepted)) {
        if (lasted() && !(error instanceof ReadTimeout)) this.#failures = 0;
        throw error;
      }
    }
    // A server that ends every watch at once must not be asked in a tight loop.
    if (!lasted()) return backoff(this.#failures++, this.#tuning);
    this.#failures = 0;
    return 0;
  }

  async #watch(resourceVersion: string): Promise<void> {
    const { path, selectors, table } = this.#resource;
    const { watchSeconds, silenceMs } = this.#tuning;
    const timeoutSeconds = String(Math.ceil(watchSeconds * (1 + Math.random())));
    const query = {
      ...selectors,
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion,
      timeoutSeconds,
    };
    const request = { path, query, accept: table?.accept, signal: this.#context.signal, silenceMs };
    await this.#client.stream(request, (line) => this.#handle(line));
  }

  #handle(line: string): void {
    const { kind, table } = this.#resource;
    const resumable = this.#version;
    // If this event cannot be read, resuming would only meet it again.
    this.#version = undefined;
    const event: unknown = JSON.parse(line);
    const type = fieldAt(event, "type");
    const object = fieldAt(event, "object");
    if (type === "ERROR") {
      const error = new ApiError(Number(fieldAt(object, "code")), object);
      if (error.status === 429) this.#version = resumable;
      throw error;
    }
    const version = fieldAt(object, "metadata", "resourceVersion");
    if (typeof version !== "string" || version === "") throw new Error("an event has no resourceVersion");
    const subject = table ? table.objectsOf(object)[0] : object;
    if (type === "ADDED" || type === "MODIFIED") this.#put(subject);
    else if (type === "DELETED") this.#context.store.set(kind, keyOf(kind, subject), undefined);
    else if (type !== "BOOKMARK") throw new Error("an event has an unknown type");
    if (version !== resumable) this.#failures = 0;
    this.#warnedUnavailable = false;
    this.#version = version;
  }

  *#putAll(objects: readonly unknown[], keys: Set<string>): Generator<void> {
    for (const object of objects) {
      keys.add(this.#put(object));
      yield;
    }
  }

  #put(object: unknown): string {
    const { kind } = this.#resource;
    const { store, nodeName, log } = this.#context;
    const { key, record, error, warnings } = readObject(kind, object, nodeName);
    for (const warning of warnings) log.warn(`${titleOf(kind, key)}: ${explain(warning)}`);
    if (error) log.error(`${titleOf(kind, key)} was not updated: ${explain(error)}`);
    else store.set(kind, key, record);
    return key;
  }

  /** Whether the server lacks an optional resource. Logs that once. */
  #isAbsent(error: unknown): boolean {
    const { name, ifAbsent } = this.#resource;
    if (!ifAbsent || !(error instanceof ApiError && error.status === 404)) return false;
    if (!this.#warnedUnavailable)
      this.#context.log.info({ resource: name }, `The API server has no ${name}, so ${ifAbsent}.`);
    this.#warnedUnavailable = true;
    return true;
  }

  /** Whether RBAC forbids a resource that the agent can do without. It warns once. The right may still be granted, so the attempts go on. */
  #mayGoWithout(error: unknown): boolean {
    const { name, ifForbidden } = this.#resource;
    if (!ifForbidden || !(error instanceof ApiError && error.status === 403)) return false;
    const remedy = `Grant "list" and "watch" on "${name}" in the agent's ClusterRole.`;
    if (!this.#warnedUnavailable)
      this.#context.log.warn(
        { resource: name },
        `The agent may not follow ${name}, so ${ifForbidden}. ${remedy}`,
      );
    this.#warnedUnavailable = true;
    return true;
  }

  #report(verb: string, error: unknown, pause: number): void {
    const { name } = this.#resource;
    const { log } = this.#context;
    const fields = { verb, resource: name, retryMs: Math.round(pause) };
    const failure = `Cannot ${verb} ${name} at ${this.#client.description}: ${causeOf(error)}`;
    const status = error instanceof ApiError ? error.status : 0;
    if (status === 410) log.info(fields, `The ${verb} of ${name} has expired and is listed again`);
    else if (status === 401) log.error(fields, `${failure}. Check the agent's credentials.`);
    else if (status === 403)
      log.error(fields, `${failure}. Grant "${verb}" on "${name}" in the agent's ClusterRole.`);
    else log.warn(fields, failure);
  }
}

/** The version is too old for the server or, after a restore of etcd, too new. */
function isStale({ status, message }: ApiError): boolean {
  return status === 410 || (status === 504 && message.includes("Too large resource version"));
}

/** Node says only "aborted" for a broken connection, and nothing when every address of a name has failed. */
function causeOf(error: unknown): string {
  const code = codeOf(error);
  if (code === "ECONNRESET") return "the connection was cut";
  return oneLine(messageOf(error) || (code ?? "unknown error"));
}
