/** Bar charts as SVG: the median of each candidate, with a line from quartile to quartile. */
import { MEASURES, type Measure, median, quantile, type Samples } from "./samples.ts";
import { figure } from "./tables.ts";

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

const [WIDTH, LABELS, BARS, ROW, ROWS] = [440, 130, 240, 22, 5];
const HEIGHT = (ROWS + 2) * ROW;
const SIZE = ", 2,000";

function bars({ title, measure, better }: Panel, samples: Samples): string[] {
  const rows = Object.entries(samples[measure] ?? {})
    .filter(([name]) => name === "floor" || name.endsWith(SIZE))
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
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    "<title>Fairlead and kube-proxy at 2,000 Services</title>",
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...groups,
    "</svg>\n",
  ].join("\n");
}

/** By file name. */
export function chartsOf(samples: Samples): Record<string, string> {
  return Object.fromEntries(
    Object.entries(CHARTS).map(([name, panels]) => [`${name}.svg`, chart(panels, samples)]),
  );
}
