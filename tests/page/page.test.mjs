// The live page, in front of the demo and of scripted traffic.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { binary, filter, folder, open, reportOf, shoot, start, startForwarding, until } from "./browser.mjs";

const spoken = (millis) => (millis < 999.5 ? `${millis.toFixed(millis < 10 ? 1 : 0)} ms` : `${(millis / 1000).toFixed(1)} s`);

test("the demo: filters, one fault, one pause and one stall match the API", async (t) => {
  const demo = await start(t, "demo", "--keep-running");
  const { page, problems } = await open(t, demo.url);
  await until("the freeze to be over", async () => (await demo.api("faults")).items.some((fault) => fault.broker === 1 && fault.end));
  await page.locator("#faults").getByRole("button", { name: /broker 1 froze/ }).waitFor();
  await shoot(page, "outage");
  await page.locator("#faults").getByRole("button", { name: "broker 2 crashed" }).click();
  assert.match(await page.locator("#dialog-title").innerText(), /^The crash of broker 2 at/);
  await page.locator("#detail td:nth-child(2) button").first().click();
  await page.locator("#charges").getByText("crash of broker 2").first().waitFor();
  await shoot(page, "pause", false);
  await page.keyboard.press("Escape");

  await filter(page, "Client", "audit");
  await until("the filter", async () => (await page.locator("#apps tbody tr").count()) === 1);
  assert.equal(new URL(page.url()).search, "?client=audit");

  await page.locator("#stalls button").first().focus();
  await page.keyboard.press("Enter");
  const key = new URL(page.url()).searchParams.get("stall");
  const stall = (await demo.api("stalls?client=audit")).items.find((each) => `${each.run_id}-${each.stall_id}` === key);
  await page.reload();
  await page.locator("#steps").waitFor();
  const detail = await page.locator("#detail").innerText();
  for (const figure of [stall.duration_ms, stall.overhead_ms, stall.baseline_ms].filter((millis) => millis !== null).map(spoken)) assert.ok(detail.includes(figure), `${figure} in ${detail}`);
  assert.ok(detail.includes(`Bound: ${stall.bound}`) && detail.includes(`acknowledged by broker ${stall.to_broker}`), detail);
  const phases = Object.values(stall.phases_ms).filter((millis) => millis > 0);
  assert.deepEqual(await page.locator("#phases .figure").allInnerTexts(), phases.map(spoken));
  await shoot(page, "stall", false);

  await page.getByRole("button", { name: "Part of a pause" }).click();
  await page.locator("#charges").waitFor();
  await page.keyboard.press("Escape");
  await until("the address to follow", () => new URL(page.url()).search === "?client=audit");

  const phone = await open(t, demo.url, { viewport: { width: 390, height: 800 }, colorScheme: "dark" });
  await phone.page.locator("#apps tbody").waitFor();
  await shoot(phone.page, "phone-dark");
  assert.deepEqual([...problems, ...phone.problems], []);
});

test("it says what it waits for, when all is calm, and when the proxy is gone", async (t) => {
  const proxy = await startForwarding(t);
  const { page, problems } = await open(t, proxy.url);
  await page.getByText(`is listening: forward 127.0.0.1:${proxy.port}`).waitFor();
  await shoot(page, "empty");

  const client = await proxy.link("payments");
  await client.metadata("orders", [1, 2, 3]);
  await client.produce("orders", [0], 0);
  await page.getByText("No client had an error on any partition.").waitFor();
  assert.equal(await page.locator(".verdict").innerText(), "No app paused.");
  await page.locator(".broker").nth(2).waitFor();
  await shoot(page, "calm");
  assert.deepEqual(problems, []);

  await page.locator("#partitions button").first().click();
  proxy.child.kill("SIGKILL");
  await page.getByRole("dialog").getByText("The proxy is unreachable").waitFor();
  await page.keyboard.press("Escape");
  const alert = page.getByRole("alert").filter({ hasText: "The proxy is unreachable" });
  await alert.waitFor();
  await page.setViewportSize({ width: 1280, height: 300 });
  await page.evaluate(() => scrollTo(0, 10_000));
  const { y } = await alert.boundingBox();
  assert.ok((await page.evaluate(() => scrollY)) > 300 && y >= 0 && y < 50, `the banner is at ${y}`);
});

test("5,000 partitions can be paged and searched, take few Tabs, and keep the focus", async (t) => {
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
  const names = () => page.locator("#partitions .name").allTextContents();
  await page.getByText("1 to 15 of 5,000 partitions.").waitFor();
  const first = await names();
  assert.equal(first[0], "orders/4998");
  await page.getByText(`1 to 15 of ${moved.length} stalls.`).waitFor();
  await shoot(page, "5000-partitions");
  await page.locator("#pager").getByRole("button", { name: "Next" }).click();
  await page.getByText("16 to 30 of 5,000 partitions.").waitFor();
  assert.deepEqual((await names()).filter((name) => first.includes(name)), []);

  await page.getByLabel("Client", { exact: true }).focus();
  let tabs = 0;
  for (; !(await page.evaluate(() => document.getElementById("stalls").contains(document.activeElement))); tabs++) await page.keyboard.press("Tab");
  assert.ok(tabs < 24, `${tabs} Tabs`);
  await page.keyboard.press("ArrowDown");
  const focused = () => page.evaluate(() => document.activeElement.dataset.go);
  const second = await page.locator("#stalls button").nth(1).getAttribute("data-go");
  assert.equal(await focused(), second);
  const newcomer = await proxy.link("newcomer");
  for (const error of [6, 6]) await newcomer.produce("orders", [0], error);
  await page.locator("#stalls").getByText("newcomer").waitFor();
  assert.equal(await focused(), second);

  await page.goto(`${proxy.url}?stalls=495`);
  await page.locator("#stalls").getByRole("button", { name: "Next" }).click();
  await page.getByText(`511 to 525 of ${moved.length + 1} stalls.`).waitFor();

  await filter(page, "Find a partition", "Orders-4999");
  await page.getByText("1 to 1 of 1 partition.").waitFor();
  assert.deepEqual(await names(), ["orders/4999"]);
  assert.deepEqual(problems, []);
});

test("client ids and topics stay text, in the page and in the report", async (t) => {
  const events = join(folder, "events.jsonl");
  const proxy = await startForwarding(t, "--events", events);
  const names = ["<script>alert(1)</script>", "</script><img src=x onerror=alert(2)>", "<!--<script>", `"'&quot;\\`, `${"long-".repeat(48)}the-end`];
  for (const name of names) {
    const client = await proxy.link(name);
    for (const error of [6, 0]) await client.produce(name, [0], error);
  }
  await until("every stall", async () => (await proxy.api("summary")).stalls === names.length);
  await until("the log", () => JSON.parse(execFileSync(binary, ["report", events, "--format", "json"])).summary.stalls === names.length);

  for (const url of [proxy.url, reportOf("names", events)]) {
    const { page, problems } = await open(t, url);
    await page.locator("#apps tbody").waitFor();
    assert.deepEqual((await page.locator("#apps .name").allTextContents()).sort(), [...names].sort());
    const long = page.locator("#apps .name").filter({ hasText: "long-" });
    assert.ok((await long.boundingBox()).width < 300 && (await long.evaluate((name) => name.lastChild.data)).endsWith("the-end"));
    await shoot(page, "names");
    await page.locator("#apps").getByTitle(names[1]).click();
    await until("the filter", async () => (await page.locator("#stalls tbody tr").count()) === 1);
    await page.locator("#stalls button").click();
    assert.equal(await page.locator("#dialog-title").textContent(), `${names[1]} could not produce ${names[1]}/0`);
    assert.deepEqual([await page.locator("script").count(), await page.locator("img").count(), problems], [2, 0, []]);
  }
});

test("with a token, the page asks for it, and says when it is wrong", async (t) => {
  const { page } = await open(t, (await startForwarding(t, "--admin-token", "s3cret")).url);
  await filter(page, "Admin token", "“s3cret”");
  await page.getByRole("alert").filter({ hasText: "That token is wrong" }).waitFor();
  await filter(page, "Admin token", "s3cret");
  await page.getByText("No Kafka client has been seen yet").waitFor();
});

test("the headline names who is stalled, a selection holds it with a sign, and the past is not called now", async (t) => {
  const proxy = await startForwarding(t);
  const [client, other] = [await proxy.link("payments"), await proxy.link("other")];
  for (const error of [0, 0]) await client.produce("orders", [0], error);
  for (const error of [29, 29]) await other.produce("secrets", [0], error);
  await other.produce("secrets", [0], 0);
  await sleep(2000);
  const { page, problems } = await open(t, proxy.url);
  const calmTime = /\d\d:\d\d:\d\dZ/.exec(await page.locator("#health").filter({ hasText: "Live" }).innerText())[0];
  await page.locator(".verdict").selectText();
  await client.produce("orders", [0], 6);
  await page.locator("#health").filter({ hasText: "Stalled" }).waitFor();
  await page.getByText("The text that you selected is out of date").waitFor();
  await page.locator("h1").click();
  await page.locator(".verdict").filter({ hasText: "payments has been paused" }).waitFor();
  assert.ok(await page.locator("#hold").isHidden());
  assert.doesNotMatch(await page.locator(".verdict").innerText(), /secrets/);

  await filter(page, "Until", calmTime);
  await page.locator("#health").filter({ hasText: `As of ${calmTime}` }).waitFor();
  assert.doesNotMatch(await page.locator("#bar, #verdict, #apps").allInnerTexts().then(String), /\bnow\b|Stalled/);
  await filter(page, "Since", "0s");
  await page.getByText(/is after Until .* swap them/).waitFor();
  assert.doesNotMatch(await page.locator("#health").innerText(), /Calm/);
  assert.deepEqual(problems, []);
});

test("the client ids of one app are one row that opens", async (t) => {
  const proxy = await startForwarding(t);
  for (const thread of [1, 2, 3]) {
    const client = await proxy.link(`pay-StreamThread-${thread}-producer`);
    for (const error of [6, 0]) await client.produce("orders", [thread], error);
  }
  const { page } = await open(t, proxy.url);
  await page.getByText("worst of 3").waitFor();
  assert.equal(await page.locator("#apps tbody tr").count(), 1);
  await page.locator("#apps").getByRole("button", { expanded: false }).click();
  await until("its clients", async () => (await page.locator("#apps .member").count()) === 3);
});

test("errors are listed with their zeros, equal the metrics, and can be sorted", async (t) => {
  const proxy = await startForwarding(t);
  const [payments, audit] = [await proxy.link("payments"), await proxy.link("audit")];
  for (const error of [6, 6, 6, 0]) await payments.produce("orders", [3], error);
  await audit.metadata("orders", [1, -1, 1, 1]);
  const { page } = await open(t, proxy.url);
  const rows = async () => (await page.locator("#errors tbody tr").allInnerTexts()).map((row) => row.split("\t").slice(0, 5).join(" "));
  await until("both rows", async () => (await rows()).join() === "payments orders/3 3 0 0,audit orders/1 0 1 0");
  const metrics = await (await fetch(`${proxy.url}/metrics`)).text();
  const counts = [...metrics.matchAll(/^leaderlens_partition_errors_total.client_id="(\w+)".*partition="(\d)".*error="(\w+)". (\d+)/gm)].map((match) => match.slice(1).join(" "));
  assert.deepEqual(counts.sort(), ["audit 1 LEADER_NOT_AVAILABLE 1", "payments 3 NOT_LEADER_OR_FOLLOWER 3"]);
  await page.locator("#errors").getByRole("button", { name: "LEADER_NOT_AVAILABLE" }).click();
  await until("the order", async () => (await rows())[0].startsWith("audit"));
});

test("a link to an open pause outlives its end, and closing it gives the keyboard its place back", async (t) => {
  const proxy = await startForwarding(t);
  const client = await proxy.link("payments");
  for (const error of [0, 6, 6]) await client.produce("orders", [0], error);
  const { page } = await open(t, proxy.url);
  await page.locator("#timeline .pauses button").focus();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByText(/could not produce for .* so far/).waitFor();
  await client.produce("orders", [0], 0);
  await page.getByRole("dialog").getByText(/could not produce for [a-z ]*[\d.]+ s at/).waitFor();
  await page.keyboard.press("Escape");
  await until("the focus", () => page.evaluate(() => document.activeElement.matches("#timeline .pauses button")));
});

test("a link to a fault means the same fault after a restart", async (t) => {
  const events = join(folder, "restart.jsonl");
  const first = await startForwarding(t, "--events", events);
  const client = await first.link("payments");
  for (const error of [0, 6, 0]) await client.produce("orders", [0], error);
  const fault = await until("the fault", async () => (await first.api("faults")).items[0]);
  first.child.kill("SIGTERM");
  await once(first.child, "exit");
  const { page } = await open(t, `${(await startForwarding(t, "--events", events)).url}?fault=${fault.fault_id}`);
  await page.getByRole("dialog").getByText(fault.evidence).waitFor();
});
