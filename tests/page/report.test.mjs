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

  const copied = await page.locator("#faults tbody tr:nth-last-child(5) td:nth-child(2)").innerText();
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

const day = reportOf("day", outage("day-java"));

test("it opens with the worst thing, which a phone shows without scrolling, and no figure lies off a phone", async (t) => {
  const { page } = await open(t, reportOf("quorum", outage("quorum-lost")), { viewport: { width: 390, height: 800 } });
  assert.match(await page.locator(".verdict").innerText(), /paused for up to 2\.6 min: .*quorum\.$/);
  const verdict = await page.locator(".verdict").boundingBox();
  assert.ok(verdict.y + verdict.height < 250);
  assert.deepEqual(await page.locator("#faults td, #apps td, #retries td, #errors td").evaluateAll((cells) => cells.filter((cell) => cell.getBoundingClientRect().right > innerWidth).map((cell) => cell.innerText)), []);
  await shoot(page, "phone");
});

test("it reads times as the command does, takes an app's name, and says when nothing matches", async (t) => {
  const { page } = await open(t, day);
  for (const [label, typed] of [["Around", "21:52"], ["Around", "22:53+0100"], ["Since", "[2026-12-29 21:45:10,500]"], ["Until", "2026-12-29"], ["Since", "9:00"]]) {
    await page.getByRole("button", { name: "Clear" }).click();
    await filter(page, label, typed);
    await page.getByText(`, ${json(outage("day-java"), `--${label.toLowerCase()}`, typed).pauses.total} pauses and`).waitFor();
  }
  await filter(page, "Client", "nobody");
  await page.getByText("Nothing matches these filters.").waitFor();
});

test("every fault's mark has its number, and each pause is drawn as long as it was", async (t) => {
  const { page } = await open(t, day);
  await shoot(page, "day");
  const labels = await page.locator("#timeline .faults .mark").evaluateAll((marks) => marks.map((mark) => [mark.querySelector(".label").innerText, mark.querySelector(".label").clientWidth]));
  assert.ok(labels.length > 5 && labels.every(([text, width]) => /^\d+ \w/.test(text) && width >= 6), String(labels));
  const { summary, pauses } = json(outage("day-java"));
  const perPixel = (Date.parse(summary.now) - Date.parse(summary.first)) / (await page.locator("#timeline .pauses .track").boundingBox()).width;
  const drawn = await page.locator("#timeline .pause").evaluateAll((marks) => marks.map((mark) => mark.getBoundingClientRect().width).sort((a, b) => b - a));
  assert.deepEqual(pauses.items.filter((pause, index) => Math.abs(Math.max(pause.duration_ms / perPixel, 2) - drawn[index]) > 1), []);
});

test("a client's error marks outlive its filter, what they stand for opens by keyboard, and cut steps are told", async (t) => {
  const { page } = await open(t, `${day}?client=java`);
  await page.locator("#partitions .partition:has(.error-mark) button").first().focus();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByText(/\d × [A-Z_]+/).first().waitFor();
  await shoot(page, "partition", false);

  const [log, text] = [join(folder, "cut.jsonl"), gunzipSync(readFileSync(outage("day-java"))).toString()];
  writeFileSync(log, text.replaceAll('"step":"told_leader"', '"step":"omitted"'));
  const stall = json(log).stalls.items.find(({ steps }) => steps.some(({ step }) => step === "omitted"));
  await page.goto(`${reportOf("cut", log)}?stall=${stall.run_id}-${stall.stall_id}`);
  await page.getByText("the steps from here to the next are left out").first().waitFor();
});

test("in print, bars keep their colour and no table is cut", async (t) => {
  const { page } = await open(t, day, { viewport: { width: 700, height: 1000 }, colorScheme: "dark" });
  await page.emulateMedia({ media: "print" });
  assert.equal(await page.locator("#apps .bar span").first().evaluate((bar) => getComputedStyle(bar).printColorAdjust), "exact");
  assert.equal(await page.locator("table").evaluateAll((tables) => tables.filter((each) => each.getBoundingClientRect().right > innerWidth).length), 0);
  await shoot(page, "print");
});
