/** Charts as SVG. A bar is a candidate's median, with a line from quartile to quartile. */

import { CANDIDATES, WITH_XDP } from "./names.ts";
import { MEASURES, type Measure, median, quantile, type Samples, TIMELINE } from "./samples.ts";
import { figure, onOneNode } from "./tables.ts";

interface Panel {
  readonly title: string;
  readonly measure: Measure;
  readonly better: "more" | "less";
}

const CHARTS: Readonly<Record<string, readonly Panel[]>> = {
  overview: [
    { title: "Packets from outside to another node", measure: "packetRate", better: "more" },
    { title: "Endpoint change to traffic", measure: "change", better: "less" },
    { title: "Start to all programmed", measure: "start", better: "less" },
    { title: "Resident memory", measure: "memory", better: "less" },
  ],
  traffic: [
    { title: "TCP connect", measure: "connect", better: "less" },
    { title: "TCP round trip", measure: "tcp", better: "less" },
    { title: "TCP throughput", measure: "throughput", better: "more" },
    { title: "UDP round trip", measure: "udp", better: "less" },
  ],
};

const [WIDTH, LABELS, BARS, ROW, ROWS] = [480, 180, 240, 22, 6];
const HEIGHT = (ROWS + 2) * ROW;
const SIZE = ", 2,000";
const SHOWN: readonly string[] = [
  CANDIDATES.fast,
  CANDIDATES.fairlead,
  WITH_XDP,
  "nftables",
  "iptables",
  CANDIDATES.floor,
];

function bars({ title, measure, better }: Panel, samples: Samples): string[] {
  const rows = Object.entries(samples[measure] ?? {})
    .filter(([name]) => SHOWN.includes(name.replace(SIZE, "")))
    .toSorted(([a], [b]) => Number(b.startsWith("Fairlead")) - Number(a.startsWith("Fairlead")));
  const scale = BARS / Math.max(...rows.map(([, values]) => quantile(values, 0.75)));
  const x = (value: number): number => Math.round(LABELS + value * scale);
  return [
    `<text y="${ROW}" font-weight="bold">${title}</text>`,
    `<text y="${ROW + 15}" fill="#57606a" font-size="11">${MEASURES[measure].unit}; ${better} is better</text>`,
    ...rows.flatMap(([name, values], row) => {
      const y = (row + 2) * ROW;
      const [low, high] = [x(quantile(values, 0.25)), x(quantile(values, 0.75))];
      const fill = name.startsWith("Fairlead") ? "#0969da" : name.includes("tables") ? "#8c959f" : "#d0d7de";
      return [
        `<text x="${LABELS - 8}" y="${y + 13}" text-anchor="end">${name.replace(SIZE, "")}</text>`,
        `<rect x="${LABELS}" y="${y}" width="${Math.max(1, x(median(values)) - LABELS)}" height="16" fill="${fill}"/>`,
        `<path d="M${low} ${y + 8}H${high}" stroke="#1f2328"/>`,
        `<text x="${high + 6}" y="${y + 13}">${figure(median(values))}</text>`,
      ];
    }),
  ];
}

function chart(panels: readonly Panel[], samples: Samples): string {
  const [width, height] = [2 * WIDTH, Math.ceil(panels.length / 2) * HEIGHT];
  const groups = panels.flatMap((panel, i) => [
    `<g transform="translate(${16 + (i % 2) * WIDTH} ${Math.floor(i / 2) * HEIGHT})">`,
    ...bars(panel, samples),
    "</g>",
  ]);
  return svg("Fairlead and kube-proxy at 2,000 Services", width, height, groups);
}

function svg(title: string, width: number, height: number, elements: readonly string[]): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<title>${title}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...elements,
    "</svg>\n",
  ].join("\n");
}

function timeline({ failuresOverTime = {} }: Samples): string {
  const title = "New connections that fail when one of two nodes dies";
  const { from, to, step } = TIMELINE;
  const x = (seconds: number): number => Math.round(56 + ((seconds - from) * 480) / (to - from));
  const y = (percent: number): number => Math.round(240 - 2 * percent);
  const colours = ["#0969da", "#9ec5f5", "#57606a"];
  return svg(title, 720, 290, [
    `<text x="16" y="${ROW}" font-weight="bold">${title}</text>`,
    ...[0, 25, 50, 75, 100].flatMap((percent) => [
      `<path d="M${x(from)} ${y(percent)}H${x(to)}" stroke="#d0d7de"/>`,
      `<text x="${x(from) - 8}" y="${y(percent) + 4}" text-anchor="end">${percent}%</text>`,
    ]),
    ...Array.from(
      { length: to + 1 },
      (_, second) => `<text x="${x(second)}" y="258" text-anchor="middle">${second}</text>`,
    ),
    `<text x="${x((from + to) / 2)}" y="278" text-anchor="middle" fill="#57606a">seconds from the cut to the connection's start</text>`,
    ...Object.entries(failuresOverTime).flatMap(([name, percents], i) => [
      `<polyline points="${percents.map((percent, n) => `${x(from + (n + 0.5) * step)},${y(percent)}`).join(" ")}" fill="none" stroke="${colours[i]}" stroke-width="2.5"/>`,
      `<path d="M${x(to) + 12} ${60 + i * ROW}h18" stroke="${colours[i]}" stroke-width="2.5"/>`,
      `<text x="${x(to) + 36}" y="${64 + i * ROW}">${name}</text>`,
    ]),
  ]);
}

/** By file name. */
export function chartsOf(samples: Samples): Record<string, string> {
  const bars = Object.entries(CHARTS).map(([name, panels]) => [
    `${name}.svg`,
    chart(panels, { ...samples, ...onOneNode(samples) }),
  ]);
  return { ...Object.fromEntries(bars), "dead-node.svg": timeline(samples) };
}
