import { expect, it } from "vitest";
import { run } from "../../lab/process.ts";

const SOURCE = JSON.stringify(new URL("../../../src/native.ts", import.meta.url));
const ASK = `const native = (await import(${SOURCE})).loadNative();
  console.log(JSON.stringify(["IPv4", "IPv6"].map((family) => native.defaultDevices(family))));`;
const DEVICES = [11, 12].map(
  (
    n,
  ) => `ip link add d${n} index ${n} type veth peer name p${n} index 1${n}; ip link set d${n} up; ip link set p${n} up
    ip address add 10.0.${n}.1/24 dev d${n}; ip address add fd00:${n}::1/64 dev d${n} nodad`,
);

it.each([
  ["no default route", ["route add 0.0.0.0/1 dev d11"], [[], []]],
  [
    "a route to a documentation range",
    ["route add 192.0.2.0/24 dev d12", "route add 0.0.0.0/1 dev d12", "route add default dev d11"],
    [[11], []],
  ],
  [
    "two metrics",
    [
      "route add default dev d11 metric 9",
      "route add default dev d12 metric 5",
      "-6 route add default dev d11 metric 5",
      "-6 route add default dev d12 metric 9",
    ],
    [[12], [11]],
  ],
  ["several paths", ["route add default nexthop via 10.0.11.2 nexthop via 10.0.12.2"], [[11, 12], []]],
  ["routes that lead nowhere", ["route add blackhole default", "-6 route add unreachable default"], [[], []]],
])("names the default routes' devices with %s", async (_, routes, wanted) => {
  const script = [...DEVICES, ...routes.map((route) => `ip ${route}`), 'exec "$@"'].join("\n");
  const node = [process.execPath, "--import", import.meta.resolve("tsx"), "--input-type=module", "-e", ASK];
  expect(JSON.parse(await run("unshare", ["--net", "sh", "-ec", script, "sh", ...node]))).toEqual(wanted);
});
