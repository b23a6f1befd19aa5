// The error view. Its data is described in error_view.py. Names only ever become text nodes, never markup.
"use strict";

const LIST_LENGTH = 100;
const BEST_SHOWN = 10;
const IMAGES_AT_A_TIME = 6;
const views = JSON.parse(document.getElementById("error-data").textContent);
const menus = Object.fromEntries(
  ["view", "run", "predicate", "kind"].map((name) => [name, document.getElementById(`error-${name}`)]),
);
const results = document.getElementById("error-results");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Each choice is [value, text, disabled]. The menu keeps its value if it can.
function fill(menu, choices) {
  const before = menu.value;
  menu.replaceChildren();
  for (const [value, text, disabled] of choices) {
    const option = new Option(text, value);
    option.disabled = Boolean(disabled);
    menu.add(option);
  }
  if (choices.some(([value, , disabled]) => String(value) === before && !disabled)) menu.value = before;
}

function describeError(view, predicate, takenFor) {
  const name = view.predicates[predicate];
  if (takenFor === 0) return `${name}: its objects were not found as a pair`;
  if (takenFor === predicate) return `${name}: right, but ranked past ${LIST_LENGTH}`;
  return `${name} → ${view.predicates[takenFor]}`;
}

// Every error of a run on the page's images.
function examplesOf(view, run) {
  const examples = [];
  view.images.forEach((image, number) => {
    const predicted = run.images[number];
    image.relations.forEach(([, , predicate], row) => {
      if (predicted.ranks[row] >= LIST_LENGTH) {
        examples.push({ image, predicted, row, predicate, kind: `${predicate} ${predicted.takenFor[row]}` });
      }
    });
  });
  return examples;
}

// A photograph with the two boxes of one relation, and the list of all. Pointing at a relation shows its boxes.
function panel(view, title, image, objects, relations) {
  const [width, height] = image.size;
  const fontSize = Math.max(width, height) / 28;
  const boxes = shape("g", { "font-size": fontSize });
  const background = image.photo ? shape("image", { href: image.photo, width, height, preserveAspectRatio: "none" }) : "";
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}` }, background, boxes);

  function nameOf(row) {
    const label = objects[row][4];
    const alike = objects.map((_, other) => other).filter((other) => objects[other][4] === label);
    return view.classes[label] + (alike.length > 1 ? ` ${alike.indexOf(row) + 1}` : "");
  }

  function show(relation) {
    boxes.replaceChildren();
    objects.forEach(([x1, y1, x2, y2], row) => {
      const role = row === relation?.subject ? "subject" : row === relation?.object ? "object" : "other";
      boxes.append(shape("rect", { class: role, x: x1, y: y1, width: Math.max(1, x2 - x1), height: Math.max(1, y2 - y1) }));
    });
    for (const role of relation ? ["subject", "object"] : []) {
      const [x1, y1, x2, y2] = objects[relation[role]];
      const y = role === "subject" ? Math.max(y1, 0) + fontSize : Math.min(y2, height) - fontSize / 3;
      const atRight = x1 > 0.7 * width;
      const place = { x: atRight ? Math.min(x2, width) : Math.max(x1, 0) + 2, y, "text-anchor": atRight ? "end" : "start" };
      boxes.append(shape("text", { class: role, ...place }, nameOf(relation[role])));
    }
  }

  const chosen = relations.find((relation) => relation.isChosen);
  const list = element("ul", "");
  for (const relation of relations) {
    const words = [nameOf(relation.subject), " ", element("i", "", view.predicates[relation.predicate]), " ", nameOf(relation.object)];
    const item = element("li", relation.verdict + (relation.isChosen ? " chosen" : ""), ...words, element("small", "", ` ${relation.remark}`));
    item.addEventListener("pointerenter", () => show(relation));
    item.addEventListener("pointerleave", () => show(chosen));
    if (relation.isChosen) list.prepend(item);
    else list.append(item);
  }
  show(chosen);
  return element("div", "panel", element("h4", "", title), picture, list);
}

function card(view, { image, predicted, row, predicate }) {
  const truth = image.relations.map(([subject, object, predicate], other) => {
    const rank = predicted.ranks[other];
    const isHit = rank < LIST_LENGTH;
    const remark = isHit ? `hit, #${rank + 1}` : "missed";
    return { subject, object, predicate, remark, verdict: isHit ? "hit" : "miss", isChosen: other === row };
  });
  const chosenRank = predicted.guesses[row];
  const guesses = predicted.triplets
    .filter(([, , , rank]) => rank < BEST_SHOWN || rank === chosenRank)
    .map(([subject, object, predicate, rank, isHit]) => {
      const remark = `${isHit ? "hit" : "false"}, #${rank + 1}`;
      return { subject, object, predicate, remark, verdict: isHit ? "hit" : "false", isChosen: rank === chosenRank };
    });
  const takenFor = predicted.takenFor[row];
  const isPastList = chosenRank < 0 && takenFor !== 0 && takenFor !== predicate;
  const caption = `Image ${image.id}. ${describeError(view, predicate, takenFor)}${isPastList ? `, ranked past ${LIST_LENGTH}` : ""}`;
  const panels = [
    panel(view, "True", image, image.objects, truth),
    panel(view, "Predicted", image, predicted.objects ?? image.objects, guesses),
  ];
  return element("figure", "", element("figcaption", "", caption), element("div", "panels", ...panels));
}

function showCards(view, examples) {
  results.append(...examples.slice(0, IMAGES_AT_A_TIME).map((example) => card(view, example)));
  const rest = examples.slice(IMAGES_AT_A_TIME);
  if (rest.length) {
    const button = element("button", "", `Show more (${rest.length} left)`);
    button.addEventListener("click", () => {
      button.remove();
      showCards(view, rest);
    });
    results.append(button);
  }
}

function update() {
  const view = views[menus.view.value];
  fill(menus.run, view.runs.map((run, number) => [number, run.name]));
  const run = view.runs[menus.run.value];
  const examples = examplesOf(view, run);

  const missed = view.counts.map(() => 0);
  for (const [predicate, , count] of run.errors) missed[predicate] += count;
  const predicates = [...view.counts.keys()].filter((predicate) => view.counts[predicate] > 0);
  predicates.sort((a, b) => view.counts[b] - view.counts[a]);
  fill(menus.predicate, [
    ["", "Any predicate"],
    ...predicates.map((each) => [each, `${view.predicates[each]} (${missed[each]} of ${view.counts[each]} missed)`]),
  ]);
  const isOfPredicate = (predicate) => menus.predicate.value === "" || predicate === Number(menus.predicate.value);

  const onPage = new Set(examples.map((example) => example.kind));
  const kinds = run.errors.filter(([predicate]) => isOfPredicate(predicate));
  fill(menus.kind, [
    ["", "Any error"],
    ...kinds.map(([predicate, takenFor, count]) => {
      const kind = `${predicate} ${takenFor}`;
      return [kind, `${describeError(view, predicate, takenFor)} (${count})`, !onPage.has(kind)];
    }),
  ]);

  const seen = new Set();
  const shown = examples.filter((example) => {
    const fits = isOfPredicate(example.predicate) && ["", example.kind].includes(menus.kind.value);
    return fits && !seen.has(example.image) && seen.add(example.image);
  });
  const nothing = kinds.length ? "None of these errors is on the page's images." : "This run has no such error.";
  results.replaceChildren(shown.length ? "" : element("p", "", nothing));
  showCards(view, shown);
}

fill(menus.view, views.map((view, number) => [number, view.title]));
menus.view.parentElement.hidden = views.length === 1;
for (const menu of Object.values(menus)) menu.addEventListener("change", update);
update();
