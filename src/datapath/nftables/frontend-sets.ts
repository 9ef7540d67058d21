import { familyOf, isLoopback, UNSPECIFIED } from "../../model/address.ts";
import type { PortSpan } from "../../plan/plan.ts";
import type { FrontendEntry } from "../maps/layout.ts";
import type { StoredFrontend } from "../maps/mirror.ts";
import type { RangeFrontend } from "../maps/port-blocks.ts";
import { PROTOCOL_NUMBERS } from "./fields.ts";
import { PortFilter } from "./port-filter.ts";
import type { Element } from "./set.ts";
import { SETS } from "./sets.ts";
import type { NftTable } from "./table.ts";
import { bits, FRONTEND } from "./tag.ts";

interface Range {
  readonly frontend: RangeFrontend;
  readonly span: PortSpan;
}

/** After a crash or a failed write, the maps may hold old and new ranges that overlap. Either will do for a port. */
function withoutOverlaps(ranges: readonly RangeFrontend[]): Range[] {
  const all = ranges.flatMap((frontend) => frontend.spans.map((span) => ({ frontend, span })));
  let taken = -1;
  return all
    .sort((a, b) => a.span.first - b.span.first)
    .flatMap(({ frontend, span }) => {
      const rest = { first: Math.max(span.first, taken + 1), last: span.last };
      taken = Math.max(taken, span.last);
      return rest.first <= rest.last ? { frontend, span: rest } : [];
    });
}

/** The table's elements for frontends. */
export class FrontendSets {
  /** Whether a frontend has come since this was last cleared. */
  added: boolean = false;
  /** Hears of a service that a UDP frontend may no longer lead to. */
  onUdpFrontendLeft: (service: number) => void = () => {};
  readonly #table: NftTable;
  readonly #masqueradeAll: boolean;
  /** The port ranges of each address and protocol. */
  readonly #ranges = new Map<string, readonly Range[]>();
  readonly #ports: PortFilter;
  readonly #otherPorts: PortFilter;

  constructor(table: NftTable, masqueradeAll: boolean, frontends: () => Iterable<StoredFrontend>) {
    this.#table = table;
    this.#masqueradeAll = masqueradeAll;
    this.#ports = new PortFilter(table, SETS.ports);
    this.#otherPorts = new PortFilter(table, SETS.otherPorts);
    table.include(() => this.#elements(frontends()));
  }

  replace(before: StoredFrontend | undefined, after: StoredFrontend | undefined): void {
    this.added ||= after !== undefined;
    this.#table.replace(this.#elementsOf(before), this.#elementsOf(after));
    if (before?.protocol === "udp" && before.service !== after?.service)
      this.onUdpFrontendLeft(before.service);
    const frontend = before ?? after;
    if (frontend && !(before && after))
      this.#countPorts(
        { first: frontend.port, last: frontend.port },
        after ? 1 : -1,
        frontend.match === "address",
      );
  }

  /** Takes all that the maps hold for one address and protocol. */
  setRanges(id: string, ranges: readonly RangeFrontend[]): void {
    const before = this.#ranges.get(id) ?? [];
    const after = withoutOverlaps(ranges.filter(({ addr }) => !isLoopback(addr)));
    if (this.#table.replace(this.#rangeElements(before), this.#rangeElements(after))) {
      const services = before.flatMap(({ frontend }) =>
        frontend.protocol === "udp" ? frontend.service : [],
      );
      for (const service of new Set(services)) this.onUdpFrontendLeft(service);
    }
    for (const { span } of after) this.#countPorts(span, 1);
    for (const { span } of before) this.#countPorts(span, -1);
    if (after.length > 0) this.#ranges.set(id, after);
    else this.#ranges.delete(id);
  }

  *#elements(frontends: Iterable<StoredFrontend>): Generator<Element> {
    for (const frontend of frontends) yield* this.#elementsOf(frontend);
    for (const ranges of this.#ranges.values()) yield* this.#rangeElements(ranges);
  }

  #rangeElements(ranges: readonly Range[]): Element[] {
    return ranges.map(({ frontend, span }) => [
      SETS[`${frontend.protocol}PortRanges`][familyOf(frontend.addr)],
      frontend.addr,
      span,
      this.#valueOf(frontend),
    ]);
  }

  #countPorts(span: PortSpan, change: 1 | -1, byAddress: boolean = false): void {
    this.#ports.count(span, change);
    if (!byAddress) this.#otherPorts.count(span, change);
  }

  #valueOf({ service, kind, inside, outside, hasSourceRanges, hasExternalRanges }: FrontendEntry): number {
    return bits(
      FRONTEND.prefix,
      service & FRONTEND.service,
      inside === "local" && FRONTEND.local,
      outside === "local" && FRONTEND.outsideLocal,
      hasSourceRanges && FRONTEND.hasSourceRanges,
      hasExternalRanges && FRONTEND.hasExternalRanges,
      this.#masqueradeAll && kind === "cluster_ip" && FRONTEND.masqueradesAll,
    );
  }

  #elementsOf(frontend: StoredFrontend | undefined): Element[] {
    if (!frontend) return [];
    const { addr, port, match } = frontend;
    const [family, protocol, value] = [
      familyOf(addr),
      PROTOCOL_NUMBERS[frontend.protocol],
      this.#valueOf(frontend),
    ];
    if (match === "address")
      return isLoopback(addr) ? [] : [[SETS.frontends[family], addr, protocol, port, value]];
    const [name, ...key] =
      addr === UNSPECIFIED[family]
        ? ([match === "node_port" ? "nodePort" : "hostPort", protocol, port] as const)
        : (["hostIp", addr, protocol, port] as const);
    return [
      [SETS[`${name}s`][family], ...key, value],
      [SETS[`${name}Keys`][family], ...key],
    ];
  }
}
