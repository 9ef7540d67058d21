import { fileURLToPath } from "node:url";
import type { Process } from "../process.ts";

export const probeProgram = fileURLToPath(new URL("main.js", import.meta.url));

interface Reply {
  readonly id: number;
  readonly result?: unknown;
  readonly failure?: string;
}

/** Calls the operations of main.js over Node's IPC channel. */
export class Channel {
  readonly #waiting = new Map<number, (reply: Reply) => void>();
  #lastId = 0;

  constructor(
    private readonly name: string,
    private readonly probe: Process,
  ) {
    probe.child.on("message", (reply: Reply) => this.#waiting.get(reply.id)?.(reply));
    probe.child.on("close", () => {
      for (const [id, settle] of this.#waiting) settle({ id, failure: `the probe ended. ${probe.stderr}` });
    });
  }

  async call<T>(operation: string, options: object): Promise<T> {
    this.probe.assertRunning(`The probe of ${this.name}`);
    const id = ++this.#lastId;
    const reply = await new Promise<Reply>((resolve) => {
      this.#waiting.set(id, resolve);
      this.probe.child.send({ id, operation, options });
    });
    this.#waiting.delete(id);
    if (reply.failure !== undefined) throw new Error(`${operation} failed on ${this.name}: ${reply.failure}`);
    return reply.result as T;
  }

  /** Calls a method of a socket or server that the probe keeps. */
  invoke<T>(handle: number, method: string, options: object = {}): Promise<T> {
    return this.call("invoke", { handle, method, options });
  }
}
