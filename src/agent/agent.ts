import type { Owner } from "../plan/plan.ts";
import { auditController, hooksController } from "./audit.ts";
import type { Context } from "./context.ts";
import type { Controller } from "./controller.ts";
import type { Feature, Surroundings } from "./feature.ts";
import { leaseController } from "./lease.ts";
import { NodeController } from "./node/controller.ts";
import { WorkQueue } from "./queue.ts";
import { ServicesController } from "./services/controller.ts";
import { TableSync } from "./table/table.ts";

export interface AgentParts extends Omit<Context, "enqueue">, Surroundings {
  readonly features: readonly Feature[];
}

export interface Agent {
  readonly context: Context;
  readonly queue: WorkQueue;
  /** Says that the store has a first view of the cluster. */
  viewArrived(): void;
  /** Says that it has all records of one kind. */
  viewComplete(kind: Owner["kind"]): void;
}

function afterSync({ store, datapath, health, log }: AgentParts, isFirst: boolean): void {
  if (health.complete && health.lastComplete) datapath.pins.markSynced(health.lastComplete);
  if (!isFirst) return;
  const services = [...store.all("Service").values()].filter(({ otherProxy }) => !otherProxy).length;
  log.info({ services, hostPortPods: store.all("Pod").size }, "programmed");
}

function createQueue(parts: AgentParts): WorkQueue {
  const { options, datapath, events, health, log } = parts;
  let isFirst = true;
  const afterRun = (synced: boolean): void => {
    datapath.version.seal();
    if (!synced) return;
    afterSync(parts, isFirst);
    isFirst = false;
    events.emit("synced");
  };
  return new WorkQueue({ periodMs: options.syncPeriodMs, health, log, afterRun });
}

/** Makes the controllers that write to the kernel, and joins the features to them. Stopping changes nothing there. */
export function createAgent(parts: AgentParts, others: (context: Context) => Controller[]): Agent {
  const queue = createQueue(parts);
  const context = { ...parts, enqueue: (controller: Controller): void => queue.enqueue(controller) };
  const table = new TableSync(context);
  const replanDevices = (): Promise<void> => node.replan();
  const features = parts.features.flatMap(({ start }) => start?.({ ...context, table, replanDevices }) ?? []);
  const node: NodeController = new NodeController(context, table, (devices, network) =>
    features.flatMap((feature) => feature.planDevices?.(devices, network) ?? []),
  );
  const services = new ServicesController(context, table, {
    annotations: parts.features.flatMap(({ annotations = [] }) => annotations),
    refinements: features.flatMap((feature) => feature.refinePlan?.bind(feature) ?? []),
    isHeld: () => features.some(({ holdsServices }) => holdsServices),
    followPort(port): void {
      for (const feature of features) feature.followPort?.(port);
    },
  });
  // Services adopt first: features go on from their ports, and the table must name every backend before a hook can.
  const controllers = [
    services,
    ...features,
    hooksController(context),
    ...others(context),
    node,
    table,
    leaseController(context),
  ];
  for (const controller of [...controllers, auditController(context, controllers)]) queue.add(controller);
  return {
    context,
    queue,
    viewArrived(): void {
      services.viewArrived();
      node.viewArrived();
    },
    viewComplete: (kind) => services.viewComplete(kind),
  };
}
