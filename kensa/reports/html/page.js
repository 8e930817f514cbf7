// Filters the cases, and draws a case's trials when it is opened. Text only ever enters as text.
"use strict";

const byId = (id) => document.getElementById(id);
const cases = [...document.querySelectorAll(".case")];
const searchTexts = new Map();

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const trialsOf = (item) => JSON.parse(item.querySelector("script").textContent);

function searchText(item) {
  if (!searchTexts.has(item)) {
    const shown = item.querySelectorAll("summary.row, .body > p, .failure");
    const steps = trialsOf(item).flatMap((trial) => trial.entries);
    const words = [
      ...[...shown].map((node) => node.textContent),
      ...new Set(steps.flatMap((step) => [step.name, ...step.texts.map(([, text]) => text)])),
    ];
    searchTexts.set(item, words.join("\n").toLowerCase());
  }
  return searchTexts.get(item);
}

function filter() {
  const text = byId("text").value.trim().toLowerCase();
  const verdict = byId("verdict").value;
  const tag = byId("tag").value;
  const matches = (item) =>
    (verdict === "fails-run" ? "failsRun" in item.dataset : !verdict || item.dataset.verdict === verdict) &&
    (!tag || [...item.querySelectorAll(".tag")].some((node) => node.textContent === tag)) &&
    (!text || searchText(item).includes(text));
  for (const item of cases) item.hidden = !matches(item);
  const shown = cases.filter((item) => !item.hidden).length;
  byId("shown").textContent = `${shown} of ${cases.length} cases`;
  byId("none").hidden = shown > 0;
}

const endOf = (step) => (step.start_ms ?? 0) + (step.duration_ms ?? 0);
const textKey = (step, [name, text]) => JSON.stringify([step.kind, step.name, name, text]);

function drawStep(step, scaleMs, textsBeside) {
  const title = element(
    "div",
    "title",
    element("span", "kind", step.kind),
    step.name && element("b", "", step.name),
    step.problem && element("b", "fail", step.problem),
    element("span", "muted", step.facts),
  );
  const row = element("div", "step", title);
  row.dataset.kind = step.kind;
  row.style.setProperty("--depth", Math.min(step.depth, 8));
  if (step.start_ms !== null && step.duration_ms !== null) {
    const bar = element("span", "bar");
    bar.style.left = `${(100 * step.start_ms) / scaleMs}%`;
    bar.style.width = `${(100 * step.duration_ms) / scaleMs}%`;
    row.append(element("span", "track", bar));
  }
  const texts = step.texts.flatMap(([name, text]) => {
    const differs = step.kind === "tool" && textsBeside && !textsBeside.has(textKey(step, [name, text]));
    const value = element("dd", "", element("pre", differs ? "differs" : "", text));
    if (differs) value.title = "Not in the other trial";
    return [name && element("dt", "", name), value];
  });
  if (texts.length) row.append(element("div", "texts", element("dl", "", ...texts)));
  return row;
}

function drawTrial(trial, beside, scaleMs) {
  const textsBeside =
    beside && new Set(beside.entries.flatMap((step) => step.texts.map((text) => textKey(step, text))));
  return [
    element("p", "muted", trial.facts),
    ...trial.entries.map((step) => drawStep(step, scaleMs, textsBeside)),
    ...trial.notes.map((note) => element("p", "flaky", note)),
    ...trial.texts.map(([name, text]) =>
      element("details", "", element("summary", "muted", name), element("pre", "", text)),
    ),
  ];
}

// A passing trial goes beside a failing one, on one time scale.
function drawTrials(item) {
  const trials = trialsOf(item);
  const passing = trials.find((trial) => trial.status === "pass");
  const failing = trials.find((trial) => trial.status === "fail" || trial.status === "error");
  const chosen = passing && failing ? [passing, failing] : [failing ?? passing ?? trials[0]].filter(Boolean);
  const pickers = chosen.map((trial) => {
    const picker = element("select");
    picker.ariaLabel = "Trial";
    for (const each of trials) picker.add(new Option(`Trial ${each.index}: ${each.outcome}`));
    picker.selectedIndex = trials.indexOf(trial);
    return picker;
  });
  const panes = pickers.map((picker) => element("div", "trial", picker));
  const draw = () => {
    const shown = pickers.map((picker) => trials[picker.selectedIndex]);
    const scaleMs = Math.max(1e-6, ...shown.flatMap((trial) => trial.entries.map(endOf)));
    shown.forEach((trial, side) => {
      pickers[side].className = trial.status;
      while (pickers[side].nextSibling) pickers[side].nextSibling.remove();
      panes[side].append(...drawTrial(trial, shown[1 - side], scaleMs));
    });
  };
  for (const picker of pickers) picker.addEventListener("change", draw);
  item.querySelector(".trials").replaceChildren(...panes);
  draw();
}

for (const item of cases) item.addEventListener("toggle", () => drawTrials(item), { once: true });
byId("filters").addEventListener("input", filter);
byId("theme").addEventListener("click", () => {
  const root = document.documentElement.style;
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = isDark ? "light" : "dark";
});
filter();
