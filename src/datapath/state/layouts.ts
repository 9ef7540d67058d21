/** How the entries of each released layout of the maps become those of the next. */
import type { Convert, History } from "./migrate.ts";

/** For a value that has new fields at its end, in which zero means what the earlier layout did. */
function extend(bytes: number): Convert {
  return (key, value) => [key, Buffer.concat([value, Buffer.alloc(bytes)])];
}

/** Keeps these bytes of a value, and zeros after them up to a size. */
function keep(start: number, end: number, size: number): Convert {
  return (key, value) => [key, Buffer.concat([value.subarray(start, end)], size)];
}

/** The old programs keep the old map, which upgrade.ts changes under them. */
const copy: Convert = (key, value) => [key, value];

const drop: Convert = () => undefined;

/** Layout 2 has three more timeouts after the six that end at this byte, and more settings at the end. */
const END_OF_TIMEOUTS_1 = 40;

const widenSettings: Convert = (key, value) => {
  const [start, end] = [value.subarray(0, END_OF_TIMEOUTS_1), value.subarray(END_OF_TIMEOUTS_1)];
  return [key, Buffer.concat([start, Buffer.alloc(12), end, Buffer.alloc(4)])];
};

/**
 * Every released change to bpf/lib/layout.h raises the version, and adds a step for each map that it touches. The agent
 * writes the settings and the wiring before it attaches, and gives each backend its id.
 */
export const HISTORY: History = {
  version: 3,
  steps: {
    2: {
      fl_settings: widenSettings,
      fl_devices: extend(12),
      fl_services: extend(4),
      fl_frontends: extend(4),
    },
    3: {
      fl_settings: keep(0, 8, 24),
      fl_devices: keep(32, 35, 4),
      fl_wiring: keep(4, 5, 4),
      fl_backends: extend(16),
      fl_services: extend(8),
      fl_frontends: copy,
      fl_port_ranges: copy,
      fl_svc_bounds: copy,
      fl_version: copy,
      fl_arrivals: drop,
      fl_fast_path: drop,
      fl_fast_devices: drop,
      fl_xdp_devices: copy,
    },
  },
};
