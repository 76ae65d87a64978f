// Learning curves, and the search's results.

// Each series is {kind, points, joined}. Ticks are [value, text] pairs, and span their axis.
function chart(series, xTicks, yTicks, xTitle) {
  const scale = (ticks, from, to) => (value) => from + ((value - ticks[0][0]) / (ticks.at(-1)[0] - ticks[0][0] || 1)) * (to - from);
  const [x, y] = [scale(xTicks, 42, 305), scale(yTicks, 160, 10)];
  const drawn = ({ kind, points, joined }) => [
    joined ? svg("polyline", { stroke: colour(kind), points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }) : null,
    ...(joined ? points.slice(-1) : points).map(([a, b]) => mark(kind, x(a), y(b), 3)),
  ];
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 320 195" },
    yTicks.map(([value]) => svg("line", { x1: 42, x2: 305, y1: y(value), y2: y(value) })),
    yTicks.map(([value, text]) => svg("text", { x: 36, y: y(value) + 4, "text-anchor": "end" }, text)),
    xTicks.map(([value, text]) => svg("text", { x: x(value), y: 176, "text-anchor": "middle" }, text)),
    svg("text", { x: 173, y: 191, "text-anchor": "middle" }, xTitle),
    series.flatMap(drawn),
  );
}

const SHARE_TICKS = [0, 0.25, 0.5, 0.75, 1].map((share) => [share, percent(share)]);

// A row of a history is the training loss, the validation loss and the validation accuracy.
for (const [stream, histories] of Object.entries(data.curves)) {
  const lines = (column) => histories.map((rows) => ({ kind: column, joined: true, points: rows.map((row, n) => [n + 1, row[column]]) }));
  const epochs = [1, histories[0].length].map((epoch) => [epoch, epoch]);
  const validated = histories.flat().some((row) => row[1] > 0);
  const highest = Math.ceil(Math.max(...histories.flat().flatMap((row) => row.slice(0, 2))));
  const losses = [0, highest / 2, highest].map((loss) => [loss, loss]);
  const panel = (title, ...parts) => byId("curves").append(html("div", {}, html("h3", {}, `${stream}: ${title}`), ...parts));
  const kinds = [["training", 0], ["validation", 1]].slice(0, 1 + validated);
  panel("loss of each member", chart(kinds.flatMap(([, column]) => lines(column)), epochs, losses, "epoch"), legend(kinds));
  if (validated) panel("validation accuracy", chart(lines(2), epochs, SHARE_TICKS, "epoch"));
}

const KERNELS = ["rbf", "linear", "poly"];
const tried = KERNELS.map((kernel, kind) => ({
  kind,
  points: data.tried.filter((one) => one.kernel === kernel).map((one) => [Math.log10(one.C), one.accuracy]),
}));
byId("search").append(
  chart(tried, [-2, -1, 0, 1].map((power) => [power, 10 ** power]), SHARE_TICKS, "cross-validated accuracy by C"),
  legend(KERNELS.map((kernel, kind) => [kernel, kind])),
);
