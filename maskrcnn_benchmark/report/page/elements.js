// Making elements. Names only ever become text nodes, never markup.

// From rendering.py. Each test is one task on one benchmark.
export const data = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(data.colours);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

export function colourOf(run) {
  return colours.get(run.name);
}

export function runName(run) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colourOf(run);
  return element("span", {}, swatch, run.name);
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
