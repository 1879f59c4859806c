// Drives the page in headless Chromium. LEADERLENS names a binary built with the `demo` feature,
// and SCREENSHOTS, if set, a folder that gets a picture of each state.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { link, startBroker } from "./traffic.mjs";

const binary = process.env.LEADERLENS ?? new URL("../../target/debug/leaderlens", import.meta.url).pathname;
const folder = mkdtempSync(join(tmpdir(), "leaderlens-"));
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"] });
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

async function until(what, attempt) {
  for (let tries = 0; tries < 600; tries++, await sleep(100)) {
    const result = await attempt();
    if (result) return result;
  }
  assert.fail(`gave up waiting for ${what}`);
}

async function start(t, ...args) {
  const child = spawn(binary, [...args, "--admin", "0"]);
  t.after(() => child.kill("SIGKILL"));
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  const url = await until("the admin address", () => /http:\/\/[\d.]+:\d+/.exec(output)?.[0]);
  const api = async (path) => (await fetch(`${url}/api/v1/${path}`)).json();
  return { child, url, api, port: Number(/forward [\d.]+:(\d+)/.exec(output)?.[1]) };
}

async function startForwarding(t, ...args) {
  const broker = await startBroker();
  const proxy = await start(t, "run", "--forward", `0=127.0.0.1:${broker.address().port}`, "--instance", "pod-1", ...args);
  return { ...proxy, link: (clientId) => link(broker, proxy.port, clientId) };
}

/** `problems` gathers console errors, dialogs and requests to anywhere else. */
async function open(t, url, options = {}) {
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

async function shoot(page, name, fullPage = true) {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} scrolls sideways`);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage });
}

const spoken = (millis) => (millis < 999.5 ? `${millis.toFixed(millis < 10 ? 1 : 0)} ms` : `${(millis / 1000).toFixed(1)} s`);

test("the demo: filters, one stall and one incident match the API", async (t) => {
  const demo = await start(t, "demo", "--keep-running");
  const { page, problems } = await open(t, demo.url);
  await until("the broker's loss to be over", async () => (await demo.api("incidents")).items.some((incident) => incident.kind === "broker_loss" && !incident.ongoing && incident.stalls >= 6));
  await until("the page to catch up", async () => (await page.locator("#stalls td").filter({ hasText: "recovered" }).count()) >= 9);
  await shoot(page, "incident");

  await page.getByLabel("Client", { exact: true }).fill("audit");
  await page.keyboard.press("Enter");
  await until("the filter", async () => (await page.locator("#clients tbody tr").count()) === 1);
  assert.equal(new URL(page.url()).search, "?client=audit");

  await page.locator("#stalls button").first().focus();
  await page.keyboard.press("Enter");
  const key = new URL(page.url()).searchParams.get("stall");
  const stall = (await demo.api("stalls?client=audit")).items.find((each) => `${each.run_id}-${each.stall_id}` === key);
  await page.reload();
  await page.locator("#steps").waitFor();
  const detail = await page.locator("#detail").innerText();
  for (const figure of [stall.duration_ms, stall.overhead_ms, stall.baseline_ms].map(spoken)) assert.ok(detail.includes(figure), `${figure} in ${detail}`);
  assert.ok(detail.includes(`Bound: ${stall.bound}`) && detail.includes(`acknowledged by broker ${stall.to_broker}`), detail);
  const phases = Object.values(stall.phases_ms).filter((millis) => millis > 0);
  assert.deepEqual(await page.locator("#phases .figure").allInnerTexts(), phases.map(spoken));
  await shoot(page, "stall", false);

  await page.getByRole("button", { name: "Part of incident" }).click();
  await page.locator("#detail tbody tr").nth(2).waitFor();
  await shoot(page, "incident-detail", false);
  await page.keyboard.press("Escape");
  await until("the address to follow", () => new URL(page.url()).search === "?client=audit");

  const phone = await open(t, demo.url, { viewport: { width: 390, height: 800 }, colorScheme: "dark" });
  await phone.page.locator("#clients tbody").waitFor();
  await shoot(phone.page, "phone-dark");
  assert.deepEqual([...problems, ...phone.problems], []);
});

test("it says what it waits for, when all is calm, and when the proxy is gone", async (t) => {
  const proxy = await startForwarding(t);
  const { page, problems } = await open(t, proxy.url);
  await page.getByText(`It is listening: forward 127.0.0.1:${proxy.port}`).waitFor();
  await shoot(page, "empty");

  const client = await proxy.link("payments");
  await client.metadata("orders", [1, 2, 3]);
  await client.produce("orders", [0], 0);
  await page.getByText("Nothing is wrong: 1 client seen").waitFor();
  await page.locator(".broker").nth(2).waitFor();
  await shoot(page, "calm");
  assert.deepEqual(problems, []);

  proxy.child.kill("SIGKILL");
  await page.getByRole("alert").filter({ hasText: "The proxy is unreachable" }).waitFor();
});

test("5,000 partitions: worst first, and an update keeps the reader's place", async (t) => {
  const proxy = await startForwarding(t);
  const client = await proxy.link("payments");
  const leaders = Array.from({ length: 5000 }, (_, index) => (index % 3) + 1);
  await client.metadata("orders", leaders);
  await sleep(1500);
  const moved = [...leaders.keys()].filter((index) => leaders[index] === 1 && index > 3000);
  await client.produce("orders", moved, 6);
  await client.metadata("orders", leaders.map((leader, index) => (moved.includes(index) ? -1 : leader)));
  await sleep(600);
  await client.metadata("orders", leaders.map((leader, index) => (moved.includes(index) ? 2 : leader)));
  await client.produce("orders", moved.slice(0, -1), 0);
  await sleep(300);
  await client.produce("orders", moved.slice(-1), 0);
  await until("every stall", async () => (await proxy.api("summary")).stalls === moved.length);

  const { page, problems } = await open(t, proxy.url);
  assert.equal(await page.locator("#lanes .name").first().innerText(), "orders/4998");
  await shoot(page, "5000-partitions");
  await page.getByRole("button", { name: "Load up to" }).click();
  await page.getByText("5,000 partitions.", { exact: true }).waitFor();
  await page.locator("#timeline").evaluate((timeline) => timeline.scrollTo(0, timeline.scrollHeight));
  await page.getByText("orders/4999", { exact: true }).waitFor();
  await page.locator("#stalls button").nth(3).focus();
  const place = () => page.evaluate(() => [document.getElementById("timeline").scrollTop, scrollY, document.activeElement.dataset.go]);
  const before = await place();
  await (await proxy.link("newcomer")).produce("orders", [0], 0);
  await page.locator("#clients").getByText("newcomer").waitFor();
  const [scrolled, , focused] = await place();
  assert.deepEqual([scrolled, focused], [before[0], before[2]]);
  assert.ok((await page.locator("#lanes .lane").count()) < 30);
  assert.deepEqual(problems, []);
});

test("client ids and topics stay text, in the page and in the report", async (t) => {
  const events = join(folder, "events.jsonl");
  const proxy = await startForwarding(t, "--events", events);
  const names = ["<script>alert(1)</script>", "</script><img src=x onerror=alert(2)>", "<!--<script>", `"'&quot;\\`, "long-".repeat(50)];
  for (const name of names) {
    const client = await proxy.link(name);
    for (const error of [6, 0]) await client.produce(name, [0], error);
  }
  await until("the incident's verdict", async () => (await proxy.api("summary")).stalls === names.length);
  const report = join(folder, "report.html");
  await until("the log", () => JSON.parse(execFileSync(binary, ["report", events, "--format", "json"])).summary.stalls === names.length);
  writeFileSync(report, execFileSync(binary, ["report", events, "--format", "html"]));

  for (const url of [proxy.url, `file://${report}`]) {
    const { page, problems } = await open(t, url);
    await page.locator("#clients tbody").waitFor();
    assert.deepEqual((await page.locator("#clients .name").allTextContents()).sort(), [...names].sort());
    await shoot(page, "names");
    await page.locator("#clients").getByRole("button", { name: names[1] }).click();
    await until("the filter", async () => (await page.locator("#stalls tbody tr").count()) === 1);
    await page.locator("#stalls button").click();
    assert.equal(await page.locator("#dialog-title").textContent(), `${names[1]} could not produce ${names[1]}/0`);
    assert.deepEqual([await page.locator("script").count(), await page.locator("img").count(), problems], [2, 0, []]);
  }
});

test("with a token, the page asks for it", async (t) => {
  const { page } = await open(t, (await startForwarding(t, "--admin-token", "s3cret")).url);
  await page.getByLabel("Admin token").fill("s3cret");
  await page.keyboard.press("Enter");
  await page.getByText("No Kafka client has been seen yet").waitFor();
});
