// Shows what the address says, and changes the address when the reader chooses.

import { offer, remember } from "./address.js";
import { data } from "./elements.js";
import { showMistakes } from "./mistakes.js";
import { showPredicates } from "./predicates.js";

// A choice in one of these menus starts the list of photographs again, and undoes those that depend on it.
const RESETS = {
  test: { shown: "", predicate: "", confusion: "" },
  predicate: { shown: "", confusion: "" },
  confusion: { shown: "" },
  by: { shown: "" },
};

let shownQuery;

function show() {
  const tests = data.tests.map((test) => ({ ...test, text: test.title }));
  const test = offer("test", tests);
  showPredicates(test);
  showMistakes(test);
  shownQuery = location.search;
}

function choose({ target: menu }) {
  const section = menu.closest("section");
  // A change of run must not move the page, though the cards that are on the screen are made anew.
  const landmark = [...section.querySelectorAll(".card")].findIndex((card) => card.getBoundingClientRect().bottom > 0);
  const topOfLandmark = () => (section.querySelectorAll(".card")[landmark] ?? section).getBoundingClientRect().top;
  const before = topOfLandmark();

  remember({ ...RESETS[menu.name], [menu.name]: menu.value }, section.id);
  show();
  scrollBy(0, topOfLandmark() - before);
  const list = section.querySelector("#mistake-view");
  if (menu.name in RESETS && list?.getBoundingClientRect().top < 0) {
    list.scrollIntoView();
  }
}

// As the browser would, but without loading the page again.
function followLink(event) {
  const link = event.target.closest("a");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState(null, "", link.href);
    show();
    document.getElementById("mistakes").scrollIntoView();
    document.querySelector("[name=predicate]").focus({ preventScroll: true });
  }
}

for (const menu of document.querySelectorAll("select")) {
  menu.addEventListener("change", choose);
}
document.getElementById("predicate-table").addEventListener("click", followLink);
addEventListener("popstate", () => {
  if (location.search !== shownQuery) {
    show();
  }
});
show();
