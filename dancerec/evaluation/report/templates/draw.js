// Building blocks. Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null));
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Shape changes with colour, and the two cycles give 40 different marks.
const SHAPES = [
  "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  "M-.9-.9h1.8v1.8h-1.8z",
  "M0-1.2l1.15 2.1h-2.3z",
  "M0-1.25l1.25 1.25-1.25 1.25-1.25-1.25z",
  "M0 1.2l1.15-2.1h-2.3z",
];
const MARKS = 8 * SHAPES.length;
const colour = (kind) => (kind < 0 ? "#b9bfca" : `var(--c${kind % 8})`);

function mark(kind, x, y, size) {
  const d = SHAPES[Math.max(kind, 0) % SHAPES.length];
  return svg("path", { d, fill: colour(kind), transform: `translate(${x} ${y}) scale(${size})` });
}

function legend(entries) {
  const item = ([name, kind]) => html("span", {}, svg("svg", { viewBox: "-1.3 -1.3 2.6 2.6" }, mark(kind, 0, 0, 1)), name);
  return html("div", { class: "legend" }, entries.map(item));
}

function offer(select, options, onchange) {
  select.replaceChildren(...options.map(([value, text]) => html("option", { value }, text)));
  select.onchange = onchange;
}
