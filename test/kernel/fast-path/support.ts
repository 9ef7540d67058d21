import { setTimeout as sleep } from "node:timers/promises";
import { tablesOf } from "../../lab/maps.ts";
import type { Node } from "../../lab/network/node.ts";
import type { Socket } from "../../lab/probe/types.ts";

export const carriedBy = (node: Node) => Number(tablesOf(node).fast_packets.get(0));

/** Asks that often, and gives how many packets each node carried past its stack meanwhile. */
export async function carriedWhileAsking(socket: Socket, times: number, ...nodes: Node[]): Promise<number[]> {
  const before = nodes.map(carriedBy);
  for (let i = 0; i < times; i++) {
    const { error } = await socket.ask();
    if (error) throw new Error(`Question ${i} gave ${error}.`);
  }
  return nodes.map((node, i) => carriedBy(node) - (before[i] ?? 0));
}

/** Sends numbered datagrams every 10 ms while a change is made, and for 1.5 s more. Gives when each was sent, from the change. */
export async function sendAcross(socket: Socket, change: () => Promise<unknown>): Promise<number[]> {
  const sentAt: number[] = [];
  let changedAt = Infinity;
  const changed = sleep(300)
    .then(change)
    .then(() => (changedAt = performance.now()));
  while (performance.now() < changedAt + 1500 && sentAt.length < 3000) {
    // All of one length, since a longer datagram would end the shortcut by itself.
    await socket.send({ text: String(sentAt.push(performance.now()) - 1).padStart(4, "0") });
    await sleep(10);
  }
  await changed;
  return sentAt.map((at) => at - changedAt);
}

/** Asks every 10 ms, and gives when the last question was sent that got an answer. */
export async function askUntilStopped(socket: Socket): Promise<number> {
  let lastServed = -Infinity;
  for (let i = 0; i < 300; i++) {
    const sentAt = performance.now();
    if ((await socket.ask()).error) break;
    lastServed = sentAt;
    await sleep(10);
  }
  return lastServed;
}
