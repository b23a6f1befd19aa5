// The table of predicates. Its data is described in predicate_view.py.

import { addressWith, offer } from "./address.js";
import { colourOf, counted, element, fill, runName, shape } from "./elements.js";

const BY_DIFFERENCE = [
  { name: "gain", text: "Largest gain first", compare: (a, b) => b.difference - a.difference },
  { name: "loss", text: "Largest loss first", compare: (a, b) => a.difference - b.difference },
];
const BY_FREQUENCY = { name: "frequency", text: "Most frequent first", compare: (a, b) => b.count - a.count };

export function showPredicates({ recalls: view }) {
  const baseline = view.runs.find((run) => run.name === view.baseline);
  const others = view.runs.filter((run) => run !== baseline);
  const run = offer("compared", others.length ? others : [baseline]);
  const isComparison = run !== baseline;
  const order = offer("order", isComparison ? [...BY_DIFFERENCE, BY_FREQUENCY] : [BY_FREQUENCY]);

  const rows = view.predicates.map((predicate, index) => ({
    predicate,
    count: view.counts[index],
    recalls: (isComparison ? [baseline, run] : [run]).map((each) => each.recalls[index]),
    difference: run.recalls[index] - baseline.recalls[index],
    interval: run.intervals[index],
  }));
  rows.sort(order.compare);

  const header = [element("th", {}, "Predicate"), element("th", {}, "Test relations")];
  for (const each of new Set([baseline, run])) {
    header.push(element("th", { className: "run" }, runName(each)));
  }
  if (isComparison) {
    header.push(element("th", {}, "Difference"), element("th", {}, "95% interval"), element("td", {}));
  }
  const body = rows.map((row) => predicateRow(row, baseline, run));
  fill("predicate-table", element("thead", {}, element("tr", {}, ...header)), element("tbody", {}, ...body));
  fill("predicate-summary", isComparison ? changesInWords(rows, baseline, run) : "");
  fill("predicate-notes", predicateNotes(view, run));
}

function predicateRow(row, baseline, run) {
  const choices = { predicate: row.predicate, confusion: "", by: "", shown: "", left: baseline.name, right: run.name };
  const link = element("a", { href: addressWith(choices, "mistakes") }, row.predicate);
  const cells = [row.count.toLocaleString("en"), ...row.recalls.map((recall) => recall?.toFixed(1) ?? "-")];
  if (run !== baseline) {
    const { interval } = row;
    const range = interval ? `${signed(interval.low)} to ${signed(interval.high)}${interval.isClear ? " *" : ""}` : "-";
    cells.push(
      ...(row.recalls.includes(null) ? ["-", "-", ""] : [signed(row.difference), range, intervalBar(row, run)]),
    );
  }
  return element(
    "tr",
    { className: row.interval?.isClear ? "is-clear" : "" },
    element("th", { scope: "row" }, link),
    ...cells.map((cell) => element("td", {}, cell)),
  );
}

// The difference as a dot, on a scale from -100 to 100. It is filled if it is unlikely to be chance.
function intervalBar({ difference, interval }, run) {
  const place = (points) => `${50 + points / 2}%`;
  const bar = shape("svg", { class: "interval", stroke: colourOf(run), "aria-hidden": true });
  bar.append(shape("line", { class: "zero", x1: place(0), x2: place(0), y1: "-40%", y2: "140%" }));
  if (interval) {
    bar.append(shape("line", { x1: place(interval.low), x2: place(interval.high), y1: "50%", y2: "50%" }));
  }
  const inside = interval?.isClear ? colourOf(run) : "#fff";
  bar.append(shape("circle", { cx: place(difference), cy: "50%", r: 3.5, fill: inside }));
  return bar;
}

function changesInWords(rows, baseline, run) {
  const known = rows.filter((row) => !row.recalls.includes(null));
  const gains = known.filter((row) => row.difference > 0);
  const losses = known.filter((row) => row.difference < 0);
  const clear = (some) => some.filter((row) => row.interval?.isClear).length;
  const changes = `Against ${baseline.name}, ${run.name} gains on ${counted(gains.length, "predicate")} and loses on ${losses.length}.`;
  if (!known.some((row) => row.interval)) {
    return changes;
  }
  return `${changes} Of these, ${clear(gains)} of the gains and ${clear(losses)} of the losses are unlikely to be chance (*).`;
}

function predicateNotes(view, run) {
  const notes = [
    `Each figure is the predicate's ${view.metric} as mR counts it: the mean over the images that have the predicate.`,
    "Follow a predicate's link to see its mistakes.",
  ];
  if (run.intervals.length) {
    notes.push(
      `A predicate on fewer than ${view.leastImages} images has no interval.`,
      "Among many predicates, a few may get a * by chance.",
    );
  }
  return [...notes, run.note].join(" ");
}

function signed(points) {
  return points.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" });
}
