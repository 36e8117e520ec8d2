// How times are spread. Each series has a `name`, a `tint` and its sorted `times`.

/** Past this many, dots hide each other. */
const MOST_DOTS = 200;
const BINS = 60;
const GOLDEN_RATIO = 1.618034;

function medianLines(series, scale, extent) {
  return series.map(({ tint, times }, at) => {
    const x = scale(percentile(times, 50));
    return { type: "line", x0: x, x1: x, line: { color: colour(tint), width: 2, dash: "dot" }, ...extent(at) };
  });
}

const withMedian = ({ name, times }) => plain(`${name}: median ${time(percentile(times, 50))}`);

function dots(series, title) {
  const [xaxis, scale] = scaledAxis(TIMES, most(series, ({ times }) => times.at(-1)), title);
  const traces = series.map((one, row) => ({
    ...{ mode: "markers", name: withMedian(one), x: one.times.map(scale) },
    y: one.times.map((_, at) => row + 0.5 * (((at * GOLDEN_RATIO) % 1) - 0.5)),
    marker: { color: colour(one.tint), size: 9, opacity: 0.75 },
    ...hovers(one.times, (value) => [time(value)]),
  }));
  const shapes = medianLines(series, scale, (row) => ({ y0: row - 0.42, y1: row + 0.42 }));
  return [traces, { showlegend: true, shapes, xaxis, yaxis: namedRows(series.map(({ name }) => name)) }];
}

function histograms(series, title) {
  // A few very slow ones would squeeze the rest into one bar, so they share the last.
  const [low, high] = [least(series, ({ times }) => times[0]), most(series, ({ times }) => percentile(times, 98))];
  const [width, [xaxis, scale]] = [Math.max(1, (high - low) / BINS), scaledAxis(TIMES, high, `${title}. The last bar holds all that are slower.`)];
  const traces = series.map((one) => {
    const bins = Array.from({ length: BINS + 1 }, (_, at) => ({ from: low + at * width, isLast: at === BINS, count: 0 }));
    one.times.forEach((value) => bins[Math.min(BINS, Math.floor((value - low) / width))].count++);
    return {
      ...{ type: "bar", name: withMedian(one), marker: { color: colour(one.tint), opacity: 0.65 } },
      x: bins.map(({ from }) => scale(from + width / 2)),
      y: bins.map(({ count }) => share(count, one.times.length)),
      ...hovers(bins, ({ from, isLast, count }) => [`${time(from)} ${isLast ? "and over" : `to ${time(from + width)}`}`, `${one.name}: ${number(count)}`]),
    };
  });
  const shapes = medianLines(series, scale, () => ({ yref: "paper", y0: 0, y1: 1 }));
  return [traces, { showlegend: true, barmode: "overlay", bargap: 0.05, shapes, xaxis, yaxis: { ticksuffix: "%", title: { text: "Share" }, fixedrange: true } }];
}

function distribution(series, title) {
  const isFew = series.every(({ times }) => times.length <= MOST_DOTS);
  return chart(`The spread of ${title.toLowerCase()}`, () => (isFew ? dots : histograms)(series, title), { height: isFew ? 120 + 70 * series.length : 300 });
}
