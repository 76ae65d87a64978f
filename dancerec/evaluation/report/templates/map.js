// The t-SNE map.

const mapped = Object.keys(data.map).map(Number);
const colourings = {
  class: (clip) => data.classes[data.truth[clip]],
  ...(data.families && { family: (clip) => data.families[data.truth[clip]] }),
  "right or wrong": (clip) => (isWrong(clip) ? "wrong" : "right"),
};
const narrow = innerWidth < 640;
const [mapWidth, mapHeight] = narrow ? [400, 400] : [1000, 520];
const place = (clip) => [20 + data.map[clip][0] * (mapWidth - 40), 20 + data.map[clip][1] * (mapHeight - 40)];

function drawMap() {
  const nameOf = colourings[byId("map-colour").value];
  let names = [...new Set(mapped.map(nameOf))].sort();
  // More kinds than marks cannot be told apart, so one is picked out from the rest.
  const crowded = names.length > MARKS;
  if (crowded && this !== byId("map-focus")) offer(byId("map-focus"), names.map((name) => [name, name]), drawMap);
  if (crowded) names = [byId("map-focus").value];
  byId("map-focus").closest("label").hidden = !crowded;

  const size = (mapped.length > 400 ? 3.5 : 6) * (narrow ? 0.8 : 1);
  const kinds = mapped.map((clip) => [clip, names.indexOf(nameOf(clip))]).sort(([, a], [, b]) => (a >= 0) - (b >= 0));
  byId("map").replaceChildren(...kinds.map(([clip, kind]) => mark(kind, ...place(clip), crowded && kind >= 0 ? 2 * size : size)));
  byId("map-legend").replaceChildren(legend(names.map((name, kind) => [name, kind])));
}

function showNearest(event) {
  const box = byId("map").getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  const scale = box.width / mapWidth;
  const distance = (clip) => Math.hypot(place(clip)[0] * scale - x, place(clip)[1] * scale - y);
  const nearest = mapped.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  const tip = byId("tip");
  tip.hidden = distance(nearest) > 24;
  tip.replaceChildren(card(nearest));
  tip.style.left = `${x > box.width / 2 ? x - tip.offsetWidth - 12 : x + 12}px`;
  tip.style.top = `${Math.max(Math.min(y, box.height - tip.offsetHeight), 0)}px`;
}

byId("map-section").hidden = !mapped.length;
byId("map").setAttribute("viewBox", `0 0 ${mapWidth} ${mapHeight}`);
byId("map").onpointermove = byId("map").onpointerdown = showNearest;
byId("map").onmouseleave = () => (byId("tip").hidden = true);
offer(byId("map-colour"), Object.keys(colourings).map((name) => [name, name]), drawMap);
byId("map-colour").onchange();
