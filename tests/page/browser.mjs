// Starts the binary and opens its page in headless Chromium. LEADERLENS names a binary built with the `demo` feature,
// and SCREENSHOTS, if set, a folder that gets a picture of each state.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { link, startBroker } from "./traffic.mjs";

export const binary = process.env.LEADERLENS ?? new URL("../../target/debug/leaderlens", import.meta.url).pathname;
export const folder = mkdtempSync(join(tmpdir(), "leaderlens-"));
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"] });
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

export async function until(what, attempt) {
  for (let tries = 0; tries < 600; tries++, await sleep(100)) {
    const result = await attempt();
    if (result) return result;
  }
  assert.fail(`gave up waiting for ${what}`);
}

export async function start(t, ...args) {
  const child = spawn(binary, [...args, "--admin", "0"]);
  t.after(() => child.kill("SIGKILL"));
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  const url = await until("the admin address", () => /http:\/\/[\d.]+:\d+/.exec(output)?.[0]);
  const api = async (path) => (await fetch(`${url}/api/v1/${path}`)).json();
  return { child, url, api, port: Number(/forward [\d.]+:(\d+)/.exec(output)?.[1]) };
}

export async function startForwarding(t, ...args) {
  const broker = await startBroker();
  const proxy = await start(t, "run", "--forward", `0=127.0.0.1:${broker.address().port}`, "--instance", "pod-1", ...args);
  return { ...proxy, link: (clientId) => link(broker, proxy.port, clientId) };
}

/** `problems` gathers console errors, dialogs and requests to anywhere else. */
export async function open(t, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  t.after(() => page.close());
  const problems = [];
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("dialog", (dialog) => problems.push(dialog.message()));
  page.on("request", (request) => request.url().startsWith(url.split("?")[0]) || problems.push(request.url()));
  await page.goto(url);
  return { page, problems };
}

export async function shoot(page, name, fullPage = true) {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} scrolls sideways`);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage });
}

/** Returns the address of the HTML report that these arguments give. */
export function reportOf(name, ...args) {
  const file = join(folder, `${name}.html`);
  writeFileSync(file, execFileSync(binary, ["report", "--format", "html", ...args], { maxBuffer: 1 << 28 }));
  return `file://${file}`;
}

export async function filter(page, label, value) {
  await page.getByLabel(label, { exact: true }).fill(value);
  await page.keyboard.press("Enter");
}
