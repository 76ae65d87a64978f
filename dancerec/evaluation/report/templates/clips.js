// The confusion matrix, and the clips behind its cells.

const MATRIX_CLASSES = 20;
const CARDS_A_PAGE = 12;

const surestFirst = [...data.paths.keys()].sort((a, b) => data.confidence[b] - data.confidence[a]);
const isWrong = (clip) => data.truth[clip] !== data.predicted[clip];
const cells = new Map();
const classSizes = data.classes.map(() => 0);
for (const clip of surestFirst) {
  const key = `${data.truth[clip]},${data.predicted[clip]}`;
  if (!cells.has(key)) cells.set(key, []);
  cells.get(key).push(clip);
  classSizes[data.truth[clip]] += 1;
}
const confusions = [...cells]
  .sort(([, a], [, b]) => b.length - a.length)
  .map(([key]) => key.split(",").map(Number))
  .filter(([truth, predicted]) => truth !== predicted);

function card(clip) {
  const [start, end] = data.spans[clip] ?? [];
  const stretch = data.spans[clip] ? `, ${(start ?? 0).toFixed(1)} s to ${end ? `${end.toFixed(1)} s` : "the end"}` : "";
  const vote = (one, n) => one && html("li", {}, `${data.streams[n]}: ${data.classes[one[0]]} ${percent(one[1])}`);
  return html(
    "div",
    { class: "card" },
    data.pictures[clip] ? html("img", { src: `data:image/webp;base64,${data.pictures[clip]}`, alt: "" }) : null,
    html("div", {}, html("b", {}, data.classes[data.predicted[clip]]), ` ${percent(data.confidence[clip])}`),
    isWrong(clip) ? html("div", {}, "labelled ", html("b", {}, data.classes[data.truth[clip]])) : null,
    html("div", { class: "soft" }, data.paths[clip] + stretch),
    html("ul", {}, (data.votes[clip] ?? []).map(vote)),
  );
}

function gallery(clips) {
  const cards = html("div", { class: "cards" });
  const more = html("button", { class: "more", onclick: turnPage });
  function turnPage() {
    const shown = cards.children.length;
    cards.append(...clips.slice(shown, shown + Math.max(CARDS_A_PAGE, shown)).map(card));
    more.textContent = `Show more (${(clips.length - cards.children.length).toLocaleString("en")} left)`;
    more.hidden = cards.children.length === clips.length;
  }
  turnPage();
  return [cards, more];
}

function showCell(key) {
  const [truth, predicted] = key.split(",").map((number) => data.classes[number]);
  const title = `Labelled ${truth}, ${truth === predicted ? "and recognised" : `taken for ${predicted}`}`;
  byId("cell").replaceChildren(html("h3", {}, `${title}: ${cells.get(key).length}`), ...gallery(cells.get(key)));
  for (const button of byId("matrix").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === key);
  }
  byId("cell").scrollIntoView({ block: "nearest" });
}

function drawMatrix(shown) {
  function cell(truth, predicted) {
    const key = `${truth},${predicted}`;
    if (!cells.has(key)) return html("td", {});
    const strength = 0.15 + 0.85 * Math.sqrt(cells.get(key).length / classSizes[truth]);
    const hue = truth === predicted ? "0 98 160" : "230 159 0";
    const ink = truth === predicted && strength > 0.7 ? "#fff" : "inherit";
    const attributes = {
      value: key,
      title: `${data.classes[truth]} → ${data.classes[predicted]}`,
      style: `background: rgb(${hue} / ${strength}); color: ${ink}`,
      onclick: () => showCell(key),
    };
    return html("td", {}, html("button", attributes, cells.get(key).length));
  }
  const heading = (n) => html("th", { title: data.classes[n] }, html("span", {}, data.classes[n]));
  byId("matrix").style.setProperty("--cell", `clamp(26px, ${50 / shown.length}vw, 52px)`);
  byId("matrix").replaceChildren(
    html("thead", {}, html("tr", {}, html("th", {}), shown.map(heading))),
    html("tbody", {}, shown.map((truth) => html("tr", {}, heading(truth), shown.map((n) => cell(truth, n))))),
  );
}

// Of many classes it shows a few: the most confused, or one and those that it is confused with.
function focusMatrix() {
  const focus = Number(byId("matrix-focus").value);
  const pairs = confusions.filter((pair) => focus < 0 || pair.includes(focus));
  const ranked = focus < 0 ? [...pairs.flat(), ...data.classes.keys()] : [focus, ...pairs.flat()];
  drawMatrix([...new Set(ranked)].slice(0, MATRIX_CLASSES));
}

if (data.classes.length > MATRIX_CLASSES) {
  offer(byId("matrix-focus"), [[-1, "the most confused classes"], ...data.classes.entries()], focusMatrix);
  byId("matrix-focus").closest("p").hidden = false;
  focusMatrix();
} else {
  drawMatrix([...data.classes.keys()]);
}
for (const link of document.querySelectorAll("[data-cell]")) link.onclick = () => showCell(link.dataset.cell);
byId("mistakes")?.append(...gallery(surestFirst.filter(isWrong)));
