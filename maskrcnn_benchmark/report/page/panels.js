// One photograph, under its annotations or under one run. The data is described in error_view.py.

import { counted, element, fill, runName, shape } from "./elements.js";

let numLists = 0; // each list of relations is a group of radio buttons, which needs a name

// `example` names a true relation: its image's `number`, and its `row` in that image.
export function isMissed(view, run, { number, row }) {
  return run.images[number].ranks[row] >= view.listLength;
}

// `onChoice` is called with the row of another true relation.
export function truthPanel(view, { number, row }, onChoice) {
  const image = view.images[number];
  const relations = image.relations.map(([subject, object, predicate], row) => {
    const numFound = view.runs.filter((run) => !isMissed(view, run, { number, row })).length;
    return { subject, object, predicate, remark: `found by ${numFound} of ${counted(view.runs.length, "run")}` };
  });
  const scene = { view, image, objects: image.objects, title: "Annotated" };
  const [figure, list] = pictureAndList(scene, relations, row, counted(relations.length, "relation"), onChoice);
  const hint = element("p", {}, "Choose a relation to see the runs' answers.");
  return element("div", { className: "panel truth" }, element("h4", {}, scene.title), hint, figure, list);
}

export function runPanel(view, run, example) {
  const image = view.images[example.number];
  const predicted = run.images[example.number];
  const wasMissed = isMissed(view, run, example);
  const answerRank = (wasMissed ? predicted.guesses : predicted.ranks)[example.row];

  const relations = [];
  for (const [subject, object, predicate, rank, isHit] of predicted.triplets) {
    const relation = { subject, object, predicate, rank, isHit };
    relation.remark = `rank ${rank + 1}, ${isHit ? "annotated" : "not annotated"}`;
    if (rank === answerRank) {
      relations.unshift(relation);
    } else if (rank < view.bestShown) {
      relations.push(relation);
    }
  }
  const answer = relations.find((relation) => relation.rank === answerRank);
  const best = `best ${Math.min(view.bestShown, predicted.listed)} of ${Math.min(view.listLength, predicted.listed)}`;
  const legend = answer ? `Its triplet for this pair, then its ${best}` : `Its ${best} triplets`;
  const scene = { view, image, objects: predicted.objects ?? image.objects, title: run.name };
  const verdict = element(
    "strong",
    { className: wasMissed ? "is-wrong" : "is-right" },
    wasMissed ? "Missed." : "Found.",
  );
  const reason = wasMissed ? whyMissed(view, run, example, answer) : `It is at rank ${answerRank + 1}.`;
  return element(
    "div",
    { className: "panel" },
    element("h4", {}, runName(run)),
    element("p", {}, verdict, " ", reason),
    ...pictureAndList(scene, relations, answer ? 0 : -1, legend),
  );
}

function whyMissed(view, run, { number, row }, answer) {
  const [, , predicate] = view.images[number].relations[row];
  const takenFor = run.images[number].takenFor[row];
  if (takenFor === 0) {
    return "It did not find these two objects as a pair.";
  }
  if (takenFor === predicate) {
    return `It has the right predicate, but not among its best ${view.listLength} triplets.`;
  }
  const confusion = `It says “${view.predicates[takenFor]}”, not “${view.predicates[predicate]}”`;
  if (!answer || answer.rank >= view.listLength) {
    return `${confusion}, and the pair is not among its best ${view.listLength}.`;
  }
  return answer.isHit ? `${confusion}. Both are annotated, but a pair gets only one predicate.` : `${confusion}.`;
}

// The picture shows the boxes of the relation that is chosen in the list.
function pictureAndList(scene, relations, firstChoice, legend, onChoice) {
  const figure = element("figure", {});
  const name = `relations-${numLists++}`;
  const items = relations.map((relation, index) => {
    const radio = element("input", { type: "radio", name, checked: index === firstChoice });
    radio.addEventListener("change", () => {
      figure.replaceChildren(...picture(scene, relation));
      onChoice?.(index);
    });
    return element("label", {}, radio, ...inWords(scene, relation), " ", element("small", {}, relation.remark));
  });
  figure.append(...picture(scene, relations[firstChoice]));
  const list = element("div", {}, ...items);
  requestAnimationFrame(() => {
    list.scrollTop = firstChoice > 0 ? items[firstChoice].offsetTop - items[0].offsetTop : 0;
  });
  return [figure, element("fieldset", { className: "relations" }, element("legend", {}, legend), list)];
}

function picture(scene, relation) {
  const properties = { className: "photograph", type: "button", title: "Enlarge" };
  const button = element("button", properties, photograph(scene, relation));
  button.addEventListener("click", () => {
    const large = element("div", { className: "photograph" }, photograph(scene, relation));
    const title = element("h3", {}, `Image ${scene.image.id}: ${scene.title}`);
    fill("enlarged-panel", title, element("figure", {}, large, caption(scene, relation)));
    document.getElementById("enlarged").showModal();
  });
  return [button, caption(scene, relation)];
}

function photograph({ image, objects }, relation) {
  const [width, height] = image.size;
  const drawing = shape("svg", { viewBox: `0 0 ${width} ${height}` });
  if (image.photo) {
    drawing.append(shape("image", { href: image.photo, width, height, preserveAspectRatio: "none" }));
  }
  for (const role of relation ? ["subject", "object"] : []) {
    const [x1, y1, x2, y2] = objects[relation[role]];
    const box = { x: x1, y: y1, width: Math.max(1, x2 - x1), height: Math.max(1, y2 - y1) };
    drawing.append(shape("rect", box), shape("rect", { class: role, ...box })); // the first is a dark rim
  }
  return drawing;
}

// The names stand under the photograph, in the colours of their boxes. On it they would hide small objects.
function caption(scene, relation) {
  if (!relation) {
    return element("figcaption", {}, "Choose a triplet to see its boxes.");
  }
  const [subject, predicate, object] = inWords(scene, relation);
  return element(
    "figcaption",
    {},
    element("span", { className: "name subject" }, subject),
    predicate,
    element("span", { className: "name object" }, object),
  );
}

export function inWords({ view, objects }, { subject, predicate, object }) {
  const italic = element("i", {}, ` ${view.predicates[predicate]} `);
  return [objectName(view, objects, subject), italic, objectName(view, objects, object)];
}

// Several objects of one class are numbered.
function objectName(view, objects, row) {
  const [, , , , label] = objects[row];
  const alike = objects.filter(([, , , , other]) => other === label);
  return alike.length > 1 ? `${view.classes[label]} ${alike.indexOf(objects[row]) + 1}` : view.classes[label];
}
