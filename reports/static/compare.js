// Compares the two chosen runs. Each run's scores are a script of their own, loaded when first needed.

const choosers = { run: document.querySelector("#run"), base: document.querySelector("#base") };
const loaded = new Map();
const requested = new Set();

function receiveRun(run) {
  loaded.set(run.slug, run);
  show();
}

function request(slug) {
  if (requested.has(slug)) return;
  requested.add(slug);
  const script = Object.assign(document.createElement("script"), { src: `runs/${slug}/scores.js` });
  script.onerror = () => {
    requested.delete(slug);
    say(`runs/${slug}/scores.js is missing. Build the site again.`);
  };
  document.head.append(script);
}

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function say(verdict, caveats = []) {
  document.querySelector("#verdict").textContent = verdict;
  document.querySelector("#caveats").replaceChildren(...caveats.map((text) => element("p", "caveat", text)));
}

function points(value) {
  // Python rounds an exact half to even, and the other pages were written by it.
  const tenths = value * 10;
  const exactHalf = Number.isInteger(value * 4) && !Number.isInteger(tenths);
  return (exactHalf ? Math.round(tenths / 2) / 5 : value).toFixed(1).replace(/^-0\.0$/, "0.0");
}

function signed(value) {
  return points(value).replace(/^(?!-|0\.0$)/, "+").replace("-", "\u2212");
}

// The mean of some figures, with its replicates; null unless every one has a score.
function estimate(figures, metric) {
  const column = site.metrics.indexOf(metric);
  if (figures.some((figure) => (figure?.values[column] ?? null) === null)) return null;
  const each = figures.map((figure) =>
    figure.replicates ? (figure.replicates[metric] ?? []).map((value) => value ?? NaN) : unpack(figure.packed, column),
  );
  return {
    value: mean(figures.map((figure) => figure.values[column])),
    replicates: each[0].map((_, index) => mean(each.map((replicates) => replicates[index]))),
  };
}

// The number of images with objects behind both runs. Each run gives that number or an upper bound.
function countImages(pair, audited = false) {
  return Math.min(...pair.map((run) => (audited ? run.audit : run).images));
}

function compare(label, pair, figuresOf, metric, { boxes, images = countImages(pair) } = {}) {
  const [base, run] = pair.map((each) => estimate(figuresOf(each), metric));
  if (!base || !run) return [];
  const gain = run.value - base.value;
  const enough = Math.min(images, boxes ?? Infinity) >= site.fewestToJudge;
  const interval = enough ? pairedInterval(gain, base.replicates, run.replicates) : null;
  const exceeds = (low, high) => enough && !interval && isConstantGain(low.replicates, high.replicates);
  const isBetter = interval?.[0] > 0 || exceeds(base, run);
  const verdict = isBetter ? "better" : interval?.[1] < 0 || exceeds(run, base) ? "worse" : "tied";
  return [{ label, boxes, base: base.value, run: run.value, gain, interval, verdict, enough }];
}

function drawBar(row, reach) {
  const plot = element("div", "plot");
  const parts = { bar: [Math.min(row.gain, 0), Math.max(row.gain, 0)], whisker: row.interval };
  for (const [name, ends] of Object.entries(parts)) {
    if (!ends) continue;
    const part = plot.appendChild(element("i", name));
    part.style.left = `${50 + (50 * ends[0]) / reach}%`;
    part.style.width = `${(50 * (ends[1] - ends[0])) / reach}%`;
  }
  const cell = Object.assign(element("td", "drawn"), { ariaHidden: "true" });
  cell.append(plot);
  return cell;
}

function fill(id, rows) {
  const section = document.getElementById(id);
  section.hidden = !rows.length;
  const reach = Math.ceil(Math.max(1, ...rows.flatMap((row) => row.interval ?? [row.gain]).map(Math.abs)));
  const axis = element("div", "");
  axis.append(...[`\u2212${reach}`, "0", `+${reach}`].map((text) => element("span", "", text)));
  section.querySelector(".axis").replaceChildren(axis);
  const lines = rows.map((row) => {
    const line = element("tr", row.verdict);
    line.append(Object.assign(element("th", "", row.label), { scope: "row" }));
    if (row.boxes !== undefined) line.append(element("td", "", row.boxes));
    line.append(element("td", "score", points(row.base)), element("td", "score", points(row.run)));
    line.append(element("td", "gain", signed(row.gain)));
    const placeholder = row.enough ? "none" : "too few";
    line.append(element("td", "quiet", row.interval ? row.interval.map(signed).join(" to ") : placeholder));
    line.append(drawBar(row, reach));
    return line;
  });
  section.querySelector("tbody").replaceChildren(...lines);
}

function classRows(pair, metric) {
  const choices = [...document.querySelectorAll("[name=condition]")];
  for (const choice of choices) choice.disabled = !pair.every((run) => run.classes[choice.value]);
  const usable = choices.filter((choice) => !choice.disabled);
  const chosen = usable.find((choice) => choice.checked) ?? usable.at(-1);
  if (!chosen) return [];
  chosen.checked = true;
  const rows = pair[0].boxes.flatMap(([name, boxes], index) =>
    compare(name, pair, (run) => [run.classes[chosen.value][index]], metric, { boxes }),
  );
  return rows.sort((a, b) => !a.interval - !b.interval || b.gain - a.gain);
}

// The audit that two runs have in common, if they do.
function sharedAudit([base, run]) {
  return base.audit?.terms === run.audit?.terms ? run.audit : undefined;
}

function auditRows(pair, metric) {
  const audit = sharedAudit(pair);
  if (!audit) return [];
  document.querySelector("#audit-images").textContent = audit.sample && `All are on the audit's sample, ${audit.sample}.`;
  const baseLabels = new Map(pair[0].audit.labels);
  return audit.labels
    .filter(([name, label]) => baseLabels.get(name) === label)
    .flatMap(([name, label]) => compare(label, pair, (run) => [run.audit.attacks[name]], metric, { images: countImages(pair, true) }));
}

function auditCaveats(pair) {
  if (pair.every((run) => !run.audit)) return [];
  const each = pair.map((run) => `${run.label} has ${run.audit ? `the audit of ${run.audit.terms}` : "no audit"}`);
  return sharedAudit(pair)?.caveats ?? [`No audited gain is shown: ${each.join("; ")}.`];
}

function verdictOn(pair, rows, metric) {
  if (!rows.length) return "These runs share none of the main figures.";
  const words = { better: "better on", worse: "worse on", tied: "cannot be told apart on" };
  const parts = Object.entries(words).flatMap(([verdict, phrase]) => {
    const labels = rows.filter((row) => row.verdict === verdict).map((row) => row.label.split(" ")[0]);
    return labels.length ? [`${phrase} ${labels.join(", ")}`] : [];
  });
  return `${pair[1].label} against ${pair[0].label}, in ${metric}: ${parts.join("; ")}.`;
}

function show() {
  const slugs = [choosers.base.value, choosers.run.value];
  slugs.forEach(request);
  const pair = slugs.map((slug) => loaded.get(slug));
  const comparable = pair.every(Boolean) && pair[0] !== pair[1] && pair[0].group === pair[1].group;
  if (!comparable) for (const section of document.querySelectorAll("section")) fill(section.id, []);
  if (!pair.every(Boolean)) return say("");
  if (pair[0] === pair[1]) return say("Choose two different runs.");
  if (!comparable) {
    const reasons = pair.map((run) => {
      const against = run.group > 1 ? ` Against group 1 it has ${run.differences.join("; ")}.` : "";
      return `${run.label} is in group ${run.group}: ${run.data}.${against}`;
    });
    return say("These runs are not comparable, so no gain is shown.", reasons);
  }
  const metric = document.querySelector("[name=metric]:checked").value;
  const audit = sharedAudit(pair);
  const overall = pair[0].headings.flatMap(([key, label]) => {
    if (key === "audited" && !audit) return [];
    const images = countImages(pair, key === "audited");
    return compare(label, pair, (run) => [run.summary[key] ?? run.cells[key]], metric, { images });
  });
  const byCells = ([label, cells]) => compare(label, pair, (run) => cells.map((cell) => run.cells[cell]), metric);
  fill("overall", overall);
  fill("audit", auditRows(pair, metric));
  fill("corruptions", site.corruptions.flatMap(byCells));
  fill("severities", site.severities.flatMap(byCells));
  fill("classes", classRows(pair, metric));
  const marks = pair.flatMap((run) => run.marks.map((text) => `${run.label}: ${text}`));
  say(verdictOn(pair, overall, metric), [...marks, ...pair[0].caveats, ...auditCaveats(pair)]);
}

// The address holds the pair, so that a comparison can be linked to.
function readAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const among = (options, slug) => options.find((option) => option.value === slug);
  const options = [...choosers.run.options];
  const run = among(options, wanted.get("run")) ?? options.findLast((option, index) => index < 2 && option.value !== site.baseline) ?? options[0];
  const peers = [...run.parentElement.children].filter((option) => option !== run);
  const base = among(options, wanted.get("base")) ?? among(peers, site.baseline) ?? peers[0] ?? options[0];
  choosers.run.value = run.value;
  choosers.base.value = base.value;
  show();
}

document.addEventListener("change", () => {
  history.replaceState(null, "", `#run=${choosers.run.value}&base=${choosers.base.value}`);
  show();
});
addEventListener("hashchange", readAddress);
readAddress();
