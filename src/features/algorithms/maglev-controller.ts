import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import { runInSlices } from "../../time-slices.ts";
import { MaglevTables } from "./maglev-tables.ts";

/** Writes the Maglev tables that are due, one at a time. */
export class Maglev implements FeatureController {
  readonly name: string = "maglev";
  readonly errorMeans: string = "A Maglev table was not written";
  readonly #tables: MaglevTables;
  readonly #events: FeatureContext["events"];
  /** The service ids whose table did not fit. They wait for a retry, since each try builds the table anew. */
  readonly #failed = new Set<number>();

  constructor({ datapath, options, events, enqueue }: FeatureContext) {
    this.#tables = new MaglevTables(datapath.loaded.tables, options.algorithm);
    this.#events = events;
    // After a round, so that the Services are served first.
    events.on("idle", () => this.pending && enqueue(this));
  }

  get pending(): boolean {
    return this.#tables.due.length > 0;
  }

  followPort(port: StoredPort): void {
    this.#tables.follow(port);
  }

  adopt(): Promise<void> {
    return runInSlices(this.#tables.adopt());
  }

  async reconcile(isRetry: boolean): Promise<Result> {
    if (isRetry) this.#failed.clear();
    await runInSlices(this.#writeAll());
    return {
      failed: this.#failed.size > 0,
      againInMs: this.#tables.due.length > this.#failed.size ? 0 : Infinity,
    };
  }

  audit(): Promise<number> {
    return runInSlices(this.#tables.audit());
  }

  *#writeAll(): Generator<void> {
    for (const id of this.#tables.due.filter((each) => !this.#failed.has(each))) {
      try {
        yield* this.#tables.write(id);
      } catch (error) {
        if (!(error instanceof WriteError)) throw error;
        this.#failed.add(id);
        this.#events.emit("failed", undefined, error);
      }
    }
  }
}
