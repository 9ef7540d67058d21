import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { ownerId, type ServiceInputs, splitOwnerId } from "../../agent/planner.ts";
import { objectKey } from "../../model/records.ts";
import type { Change } from "../../model/store.ts";
import type { Plan } from "../../plan/plan.ts";
import { whyNotWeighted } from "../../plan/shares.ts";
import { readSplit, SPLIT_ANNOTATION, type Split, showSplit } from "./annotation.ts";
import { withSplit } from "./plan.ts";

/** Plans the Services that have a split, and keeps the last good one of each in fl_splits. */
export class Splits implements FeatureController {
  readonly name: string = "split";
  readonly errorMeans: string = "A restart may forget a Service's last good split";
  readonly #context: FeatureContext;
  /** By the Service's key. */
  readonly #inForce = new Map<string, Split>();
  readonly #unwritten = new Set<string>();

  constructor(context: FeatureContext) {
    this.#context = context;
    context.events.on("change", (change) => this.#onChange(change));
    context.events.on("planned", (owner, plan) => {
      const [kind, key] = splitOwnerId(owner);
      if (kind === "Service" && !plan) this.#set(key, undefined);
    });
  }

  get pending(): number {
    return this.#unwritten.size;
  }

  adopt(): void {
    for (const [{ service }, { text }] of this.#context.datapath.loaded.tables.splits.entries()) {
      const split = readSplit(text);
      if (typeof split !== "string") this.#inForce.set(service, split);
    }
  }

  refinePlan(plan: Plan, inputs: ServiceInputs): Plan {
    const { namespace, name, annotations } = inputs.service;
    const written = annotations?.[SPLIT_ANNOTATION];
    if (written === undefined && this.#inForce.size === 0) return plan;
    const [key, tooMany] = [objectKey(namespace, name), whyNotWeighted(plan)];
    const read = written === undefined ? undefined : (tooMany ?? readSplit(written));
    if (typeof read !== "string" || tooMany) this.#set(key, typeof read === "string" ? undefined : read);
    const split = this.#inForce.get(key);
    const result = split ? withSplit(plan, split, inputs, this.#context.store) : plan;
    if (typeof read !== "string") return result;
    const effect = tooMany
      ? "It is ignored"
      : "Its last good split stays, and without one the Service has its own endpoints";
    const message = `the annotation "${SPLIT_ANNOTATION}" cannot be used: ${read}. ${effect}.`;
    return { ...result, notices: [...result.notices, { reason: "InvalidAnnotation", message }] };
  }

  reconcile(): Result {
    const { splits } = this.#context.datapath.loaded.tables;
    for (const service of this.#unwritten) {
      const split = this.#inForce.get(service);
      if (split) splits.set({ service }, { text: showSplit(split) });
      else splits.delete({ service });
      this.#unwritten.delete(service);
    }
    return {};
  }

  #set(key: string, split: Split | undefined): void {
    const before = this.#inForce.get(key);
    if ((before && showSplit(before)) === (split && showSplit(split))) return;
    if (split) this.#inForce.set(key, split);
    else this.#inForce.delete(key);
    this.#unwritten.add(key);
    this.#context.enqueue(this);
  }

  #onChange(change: Change): void {
    if (this.#inForce.size === 0) return;
    const slices = change.kind === "EndpointSlice" ? [change.before?.service, change.after?.service] : [];
    for (const changed of new Set(change.kind === "Service" ? [change.key] : slices)) {
      const [namespace, name = ""] = changed?.split("/") ?? [];
      for (const [key, split] of this.#inForce)
        if (split.has(name) && key.startsWith(`${namespace}/`))
          this.#context.events.emit("replan", ownerId("Service", key));
    }
  }
}
