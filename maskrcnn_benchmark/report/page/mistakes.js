// Which mistakes are shown, each on a card. The data is described in error_view.py.

import { chosen, offer, remember } from "./address.js";
import { counted, element, fill } from "./elements.js";
import { inWords, isMissed, runPanel, truthPanel } from "./panels.js";

const CARDS_AT_A_TIME = 6;

export function showMistakes({ mistakes: view, recalls }) {
  const problems = view.problems.map((problem) => `Left out: ${problem}. `);
  document.getElementById("mistake-view").hidden = !view.runs.length;
  if (!view.runs.length) {
    fill("mistake-notes", ...problems, "No run of this test has predictions to show.");
    return;
  }
  fill(
    "mistake-notes",
    ...problems,
    `A mistake is an annotated relation that is not among a run's best ${view.listLength} triplets. `,
    `Counts are of the whole test set, for a row's first seed. The page holds ${counted(view.images.length, "image")}, `,
    "so a confusion that is on none of them is grey. A triplet that is not annotated may still be true. ",
    "Click a photograph to enlarge it.",
  );

  const baseline = view.runs.find((run) => run.name === recalls.baseline) ?? view.runs[0];
  const left = offer("left", view.runs, baseline);
  const right = offer("right", view.runs, view.runs.find((run) => run !== baseline) ?? baseline);
  const sides = [...new Set([left, right])];
  const missedBy = offer("by", waysToMiss(view.runs, left, right));
  const predicates = recalls.predicates.map((name) => ({ name, label: view.predicates.indexOf(name, 1) }));
  const predicate = offer("predicate", [{ name: "", text: "Any predicate" }, ...predicates]);

  const relations = trueRelations(view).filter((each) => !predicate.name || each.predicate === predicate.label);
  const confusions = confusionsOf(view, predicate, relations, sides);
  const confusion = offer("confusion", [{ name: "", text: "Any mistake" }, ...confusions]);

  const examples = new Map(); // one for each image
  for (const example of relations) {
    const kinds = missedBy.missing.map((run) => kindOfMistake(view, run, example)).filter(Boolean);
    const fits = confusion.name ? kinds.includes(confusion.name) : kinds.length > 0;
    const isFound = !missedBy.finding || !isMissed(view, missedBy.finding, example);
    if (fits && isFound && !examples.has(example.number)) {
      examples.set(example.number, example);
    }
  }
  showCards(view, sides, [...examples.values()]);
}

// By default the photographs do not depend on the runs that are shown, so they stay when the reader changes one.
function waysToMiss(runs, left, right) {
  const byAny = { name: "", text: "Any run", missing: runs };
  if (runs.length === 1) {
    return [byAny];
  }
  return [
    byAny,
    { name: "left", text: "The left run", missing: [left] },
    { name: "right", text: "The right run", missing: [right] },
    { name: "left-only", text: "The left, not the right", missing: [left], finding: right },
    { name: "right-only", text: "The right, not the left", missing: [right], finding: left },
  ];
}

// Those on which the runs disagree say most, and come first.
function trueRelations(view) {
  const relations = view.images.flatMap((image, number) =>
    image.relations.map(([, , predicate], row) => ({ number, row, predicate })),
  );
  const disagree = (example) => new Set(view.runs.map((run) => kindOfMistake(view, run, example))).size > 1;
  return [...relations.filter(disagree), ...relations.filter((example) => !disagree(example))];
}

// In words, or "" if the run has found the relation.
function kindOfMistake(view, run, example) {
  const takenFor = run.images[example.number].takenFor[example.row];
  return isMissed(view, run, example) ? kindName(view, example.predicate, takenFor) : "";
}

function kindName(view, predicate, takenFor) {
  const name = view.predicates[predicate];
  if (takenFor === 0) {
    return `${name}: pair not found`;
  }
  return takenFor === predicate ? `${name}: ranked too low` : `${name} → ${view.predicates[takenFor]}`;
}

// Those of all runs, so that a choice outlasts a change of run. The most frequent in the shown runs come first.
function confusionsOf(view, chosenPredicate, relations, sides) {
  const counts = new Map(); // by kind, for each side
  for (const run of view.runs) {
    for (const example of relations) {
      counts.set(kindOfMistake(view, run, example), Array(sides.length).fill(0));
    }
  }
  counts.delete("");
  const onPage = new Set(counts.keys());
  for (const [side, run] of sides.entries()) {
    for (const [predicate, takenFor, count] of run.errors) {
      if (!chosenPredicate.name || predicate === chosenPredicate.label) {
        const name = kindName(view, predicate, takenFor);
        counts.set(name, (counts.get(name) ?? Array(sides.length).fill(0)).with(side, count));
      }
    }
  }
  const total = (name) => counts.get(name).reduce((sum, count) => sum + count);
  const names = [...counts.keys()].sort((a, b) => total(b) - total(a));
  return names.map((name) => ({
    name,
    text: `${name} (${counts.get(name).join(" | ")})`,
    disabled: !onPage.has(name),
  }));
}

function showCards(view, sides, examples) {
  const cards = document.getElementById("cards");
  const more = document.getElementById("more");

  function showFirst(count) {
    cards.append(...examples.slice(cards.children.length, count).map((example) => card(view, sides, example)));
    more.hidden = count >= examples.length;
    const tally = `Showing ${cards.children.length} of ${counted(examples.length, "image")}.`;
    fill("mistake-count", examples.length ? tally : "No image on this page has such a mistake.");
  }

  more.onclick = () => {
    const before = cards.children.length;
    showFirst(before + CARDS_AT_A_TIME);
    remember({ shown: cards.children.length }, "mistakes");
    cards.children[before].querySelector("h3").focus();
  };
  cards.replaceChildren();
  showFirst(Math.max(CARDS_AT_A_TIME, Number(chosen("shown")) || 0));
}

function card(view, sides, { number, row: firstRow }) {
  const image = view.images[number];
  const title = element("h3", { tabIndex: -1 });
  const truth = truthPanel(view, { number, row: firstRow }, showRuns);
  const panels = element("div", { className: "panels" }, truth);

  const others = view.runs.filter((run) => !sides.includes(run));
  const otherPanels = element("div", { className: "panels" });
  const summary = element("summary", {}, `This image under ${counted(others.length, "other run")}`);
  const fold = element("details", { hidden: !others.length }, summary, otherPanels);

  function showRuns(row) {
    const [subject, object, predicate] = image.relations[row];
    const words = inWords({ view, objects: image.objects }, { subject, predicate, object });
    title.replaceChildren(`Image ${image.id}: `, ...words);
    const panelsOf = (runs) => runs.map((run) => runPanel(view, run, { number, row }));
    while (truth.nextSibling) {
      truth.nextSibling.remove(); // the truth itself stays, since it may have the focus
    }
    panels.append(...panelsOf(sides));
    fold.ontoggle = () => otherPanels.replaceChildren(...panelsOf(fold.open ? others : []));
    fold.ontoggle();
  }

  showRuns(firstRow);
  return element("article", { className: "card" }, title, panels, fold);
}
