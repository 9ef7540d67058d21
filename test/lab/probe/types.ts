import type { IncomingHttpHeaders } from "node:http";
import type { Protocol } from "../family.ts";

export interface Answer {
  /** The name of the server that answered. */
  readonly backend: string;
  /** The client as that server saw it. */
  readonly client: string;
  readonly clientPort: number;
  /** The server as the client saw it: `getpeername` for TCP, the source from `recvfrom` for UDP. */
  readonly peer: string;
  readonly peerPort: number;
  readonly error?: undefined;
}

/** `error` is an errno name, "timeout", "closed" (by the server) or "corrupt" (the echo differs). */
export type Failure = { readonly error: string } & {
  readonly [K in Exclude<keyof Answer, "error">]?: undefined;
};

export type Result = Answer | Failure;

export interface OpenOptions {
  /** TCP by default. */
  readonly protocol?: Protocol;
  readonly bind?: string;
  readonly bindPort?: number;
  /** Lets other UDP sockets bind the same port. TCP sockets always may. */
  readonly sharePort?: boolean;
  /** Whether a UDP socket calls `connect()`. True by default: only then does it hear of refusals. */
  readonly connected?: boolean;
  /** In milliseconds. The default ends before TCP would send a lost SYN again. */
  readonly timeout?: number;
}

export interface AskOptions {
  /** The number of random bytes to send, 16 by default. An answer is 160 bytes longer. */
  readonly size?: number;
  /** What to send in place of random bytes. */
  readonly text?: string;
  /** Sends a FIN straight after the payload. */
  readonly halfClose?: boolean;
  /** Another destination, for a UDP socket that is not connected. */
  readonly address?: string;
  readonly port?: number;
  readonly timeout?: number;
}

export type DialOptions = OpenOptions & Omit<AskOptions, "address" | "port">;

/** A socket that stays open. Ask one question at a time. */
export interface Socket {
  readonly local: { readonly address: string; readonly port: number };
  ask(options?: AskOptions): Promise<Result>;
  /** Sends without waiting for an answer. */
  send(options?: AskOptions): Promise<{ readonly error?: string }>;
  halfClose(): Promise<void>;
  reset(): Promise<void>;
  close(): Promise<void>;
}

export interface ServeOptions {
  /** Both by default. */
  readonly protocol?: Protocol;
  /** By default TCP listens on the wildcards, and UDP on each of the host's addresses and loopbacks. */
  readonly address?: string;
  /** The host's name by default. */
  readonly name?: string;
  /** Records, but does not answer. */
  readonly silent?: boolean;
  /** Keeps a TCP connection half open after the client's FIN. */
  readonly holdOpen?: boolean;
}

/** One datagram, or one read from a connection. */
export interface Received {
  readonly protocol: Protocol;
  readonly client: string;
  readonly clientPort: number;
  readonly size: number;
  /** The first 64 bytes. */
  readonly text: string;
}

export interface Server {
  received(): Promise<Received[]>;
  /** Also closes its open connections. */
  close(): Promise<void>;
}

export interface HttpResponse {
  /** 0 when there was none, and then `error` says why. */
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: string;
  readonly error?: string;
}
