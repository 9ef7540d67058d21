// Usage: bare.js list|watch SERVER CA_FILE TOKEN [SLICE]
//
// The least that any proxy written for Node.js must do. `list` lists and parses every Service and slice,
// and `watch` parses each change of a slice. Both print the time: at the end, or when that slice changed.
import { readFileSync } from "node:fs";
import { Agent, get } from "node:https";

const [job, server, caFile, token, slice] = process.argv.slice(2);
const agent = new Agent({ ca: readFileSync(caFile), keepAlive: true });
const SLICES = "/apis/discovery.k8s.io/v1/endpointslices";
const printTime = () => console.log(Number(process.hrtime.bigint()) / 1e6);

const open = (path) =>
  new Promise((resolve) => {
    get(server + path, { agent, headers: { Authorization: `Bearer ${token}` } }, (response) => {
      if (response.statusCode !== 200) throw new Error(`${path} gave ${response.statusCode}`);
      resolve(response.setEncoding("utf8"));
    });
  });

async function page(path) {
  let text = "";
  for await (const chunk of await open(path)) text += chunk;
  return JSON.parse(text).metadata;
}

async function list(path) {
  for (let next = ""; next !== undefined; )
    next = (await page(`${path}?limit=500&continue=${next}`)).continue;
}

async function watch() {
  const { resourceVersion } = await page(`${SLICES}?limit=1`);
  let rest = "";
  (await open(`${SLICES}?watch=true&resourceVersion=${resourceVersion}`)).on("data", (chunk) => {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    for (const line of lines) if (JSON.parse(line).object.metadata.name === slice) printTime();
  });
}

if (job === "list") await Promise.all([list("/api/v1/services"), list(SLICES)]);
else await watch();
printTime();
