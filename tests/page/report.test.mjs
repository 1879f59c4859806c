// The HTML report, over logs of real outages.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { binary, filter, folder, open, reportOf, shoot } from "./browser.mjs";

const outage = (name) => new URL(`../fixtures/outages/${name}.jsonl.gz`, import.meta.url).pathname;
const json = (...args) => JSON.parse(execFileSync(binary, ["report", "--format", "json", ...args], { maxBuffer: 1 << 28 }));

test("under its filters, the counts are those that the command gives", async (t) => {
  const log = outage("four-faults");
  const { page, problems } = await open(t, reportOf("filters", log));
  await shoot(page, "report");
  const whole = json(log);
  const [client, since] = [whole.clients.items[0].client_id, whole.faults.items.find((fault) => fault.kind === "unclear").start];
  await filter(page, "Client", client);
  await filter(page, "Since", since);
  const { pauses, stalls } = json(log, "--client", client, "--since", since);
  assert.ok(stalls.total > 1 && stalls.total < whole.stalls.total);
  assert.match(await page.locator("#scope").innerText(), new RegExp(`, ${pauses.total} pauses? and ${stalls.total} stalls`));
  assert.deepEqual(await page.locator("#apps td:nth-child(2)").allInnerTexts(), [String(pauses.total)]);
  await page.getByText("For the verdict on this, give these filters").waitFor();
  await filter(page, "Until", whole.summary.first);
  await page.getByRole("alert").filter({ hasText: "swap them" }).waitFor();
  assert.deepEqual(problems, []);
});

test("it says what it leaves out", async (t) => {
  const log = outage("four-faults");
  const { page } = await open(t, reportOf("short", log, "--limit", "500"));
  await page.getByText(`500 of ${json(log).stalls.total.toLocaleString("en")} stalls`).waitFor();
});

test("over several days it shows dates, takes them back, and no mark hides another", async (t) => {
  const [log, text] = [join(folder, "days.jsonl"), gunzipSync(readFileSync(outage("four-faults"))).toString()];
  const { time, run_id: run } = JSON.parse(text.slice(0, text.indexOf("\n")));
  const later = new Date(Date.parse(time) + 3 * 86400e3).toISOString().slice(0, 10);
  writeFileSync(log, text + text.replaceAll(time.slice(0, 10), later).replaceAll(run, "later"));
  const { page, problems } = await open(t, reportOf("days", log));
  await shoot(page, "days");
  const hidden = await page.locator("#timeline .track").evaluateAll((tracks) =>
    tracks.flatMap((track) => [...track.querySelectorAll(".mark")].map((mark) => mark.getBoundingClientRect()).filter((box, index, all) => index > 0 && box.left < all[index - 1].right)));
  assert.deepEqual(hidden, []);
  assert.ok((await page.locator("#timeline .count").count()) > 0);

  const copied = (await page.locator("#incidents button").first().innerText()).split(", ")[1];
  assert.match(copied, new RegExp(`^${later} \\d\\d:`));
  await filter(page, "Since", copied);
  await page.getByText(/These filters leave [1-5] faults?,/).waitFor();
  assert.deepEqual(problems, []);
});

test("a baseline is set beside the run", async (t) => {
  const log = outage("rolling-restart");
  const { page, problems } = await open(t, reportOf("compared", log, "--baseline", log));
  await page.locator("#comparison").getByText("no clear difference").first().waitFor();
  await shoot(page, "comparison");
  assert.deepEqual(problems, []);
});
