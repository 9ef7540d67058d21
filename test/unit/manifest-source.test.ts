import { mkdirSync, renameSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { Fault } from "../../src/fault.ts";
import { manifestSource } from "../../src/sources/files/source.ts";
import type { FirstView } from "../../src/sources/source.ts";
import { service, type TestContext, tempFolder, testContext } from "./sources-support/context.ts";

const WAIT = { timeout: 4000, interval: 10 };

describe("the manifest source", () => {
  let folder: string;
  let context: TestContext;
  beforeEach(() => {
    folder = tempFolder();
    context = testContext();
  });

  const at = (name: string): string => join(folder, name);
  const write = (file: string, name: string, port: unknown = 80): void =>
    writeFileSync(at(file), stringify(service(name, port)));
  const start = (file: string = "", graceMs: number = 50): Promise<FirstView> =>
    manifestSource(at(file), { pollMs: 5, settleMs: 5, graceMs })(context);
  const serves = (ports: object): Promise<void> => expect.poll(context.ports, WAIT).toEqual(ports);
  const says = (text: string): Promise<void> =>
    expect.poll(() => context.messages.join("\n"), WAIT).toContain(text);

  it("follows an edit in place and an atomic rename", async () => {
    write("web", "a");
    await (await start("web")).servicesComplete;
    expect(context.ports()).toEqual({ a: 80 });
    write("web", "a", 81);
    await serves({ a: 81 });
    write("new", "b");
    renameSync(at("new"), at("web"));
    await serves({ b: 80 });
  });

  it("follows files that come and go, and reads only manifests", async () => {
    for (const name of ["notes.txt", ".#a.yaml", "a.yaml~"]) writeFileSync(at(name), "[");
    write("a.yaml", "a");
    await (await start()).servicesComplete;
    write("b.YML", "b");
    await serves({ a: 80, b: 80 });
    rmSync(at("a.yaml"));
    await serves({ b: 80 });
    truncateSync(at("b.YML"));
    await serves({});
  });

  it("follows a ConfigMap volume", async () => {
    const publish = (port: number): void => {
      mkdirSync(at(`..${port}`));
      write(`..${port}/a.yaml`, "a", port);
      symlinkSync(`..${port}`, at("..new"));
      renameSync(at("..new"), at("..data"));
    };
    publish(80);
    symlinkSync("..data/a.yaml", at("a.yaml"));
    await start();
    publish(81);
    await serves({ a: 81 });
  });

  it.each([
    ["empty", truncateSync],
    ["missing", rmSync],
  ])("removes nothing while a file is briefly %s", async (_, disturb) => {
    write("a.yaml", "a");
    await start("", 60_000);
    disturb(at("a.yaml"));
    await sleep(100);
    write("a.yaml", "a", 81);
    await serves({ a: 81 });
    expect(context.changes).toHaveLength(2);
  });

  it("takes a renamed file for neither a removal nor a duplicate", async () => {
    write("b.yaml", "a");
    await start("", 60_000);
    renameSync(at("b.yaml"), at("a.yaml"));
    write("a.yaml", "a", 81);
    await serves({ a: 81 });
    expect(context.messages.join()).not.toContain("replaces");
  });

  it("keeps the state when the path itself goes", async () => {
    write("a.yaml", "a");
    await start("a.yaml");
    rmSync(at("a.yaml"));
    await says("does not exist");
    expect(context.ports()).toEqual({ a: 80 });
    write("a.yaml", "b");
    await serves({ b: 80 });
  });

  it("keeps a bad file's last good state while the others go on", async () => {
    write("a.yaml", "a");
    await start();
    write("a.yaml", "a", "http");
    await says(`${at("a.yaml")}:9: `);
    write("b.yaml", "b");
    await serves({ a: 80, b: 80 });
    expect(context.messages.filter((message) => message.includes(":9: "))).toHaveLength(1);
  });

  it("is not complete until a file that was bad at the start is good", async () => {
    write("a.yaml", "a", "http");
    write("b.yaml", "b");
    const { servicesComplete: complete } = await start();
    expect(context.ports()).toEqual({ b: 80 });
    expect(await Promise.race([complete, sleep(200, "waiting")])).toBe("waiting");
    write("a.yaml", "a");
    await complete;
    expect(context.ports()).toEqual({ a: 80, b: 80 });
  });

  it("is not complete while a file that was empty at the start may be being saved", async () => {
    writeFileSync(at("a.yaml"), "");
    const { servicesComplete: complete } = await start("a.yaml", 60_000);
    write("a.yaml", "a");
    await complete;
    expect(context.ports()).toEqual({ a: 80 });
  });

  it.each([
    ["a missing path", "gone", /gone does not exist/],
    ["a bad file", "bad.yaml", /bad.yaml:9: /],
    ["a folder with no good file", "", /\.yaml:/],
    ["a file over the size limit", "huge.yaml", /larger than 32 MiB/],
  ])("refuses to start on %s", async (_, file, message) => {
    write("bad.yaml", "a", 0);
    writeFileSync(at("huge.yaml"), "");
    truncateSync(at("huge.yaml"), 33 * 2 ** 20);
    const first = start(file);
    await expect(first).rejects.toThrow(Fault);
    await expect(first).rejects.toThrow(message);
  });

  it("reports a duplicate, serves the later one, and falls back to the earlier", async () => {
    write("1.yaml", "a", 81);
    write("2.yaml", "a", 82);
    await start();
    expect(context.ports()).toEqual({ a: 82 });
    await says(`2.yaml: Service default/a replaces an earlier one of that name in ${at("1.yaml")}`);
    rmSync(at("2.yaml"));
    await serves({ a: 81 });
  });

  it("says once that a Service has no EndpointSlice in any file", async () => {
    const metadata = { name: "b-1", labels: { "kubernetes.io/service-name": "b" } };
    writeFileSync(at("slice.json"), JSON.stringify({ kind: "EndpointSlice", metadata, addressType: "IPv4" }));
    write("a.yaml", "a");
    write("b.yaml", "b");
    await start();
    write("a.yaml", "a", 81);
    await serves({ a: 81, b: 80 });
    expect(context.messages).toEqual([expect.stringContaining("default/a has no EndpointSlice")]);
  });
});
