// The tf.data pipelines, as trees.

/** Each iterator with its depth, followed by those that it reads. */
function inTreeOrder(iterators) {
  const ids = new Set(iterators.map((row) => row.iterator_id));
  const under = (isChild, depth) =>
    iterators.filter(isChild).flatMap((row) => [{ ...row, depth }, ...under((child) => child.parent_id === row.iterator_id, depth + 1)]);
  return under((row) => !ids.has(row.parent_id), 0);
}

function pipelineTree(pipeline, at) {
  const iterators = dataset(`iterators_${at}`);
  const waited = sum(iterators.rows, "blocking_ps");
  const render = (row) => {
    const isSlowest = row.is_on_blocking_path && row.path === pipeline.path;
    const marks = [row.is_async && badge("plain", "async"), isSlowest ? badge("bad", "slowest") : row.is_on_blocking_path && badge("warning", "slow path")];
    const node = withProperties(element("span.branch", row.depth > 0 && "└ ", element("b", row.iterator), marks), { title: row.path });
    node.style.paddingLeft = `${18 * row.depth}px`;
    return node;
  };
  const columns = [
    column("iterator", "Iterator, above those that it reads", null, { render }),
    column("calls", "Calls", number),
    column("total_ps", "Time", time),
    column("self_ps", "Self time", time),
    column("blocking_ps", "Waited for", time),
    shareColumn((row) => share(row.blocking_ps, waited), "Share of the wait"),
  ];
  const speed = `A call of this pipeline takes ${time(pipeline.mean_call_ps)}`;
  const finding = `${percent(pipeline.blocking_percent)} of that waits for ${pipeline.iterator}`;
  return [
    element("p", pipeline.is_slow ? `${speed}, and ${finding}. ${pipeline.advice}` : `${speed}, which is fast enough.`),
    table({ ...iterators, rows: inTreeOrder(iterators.rows) }, columns, { isFixed: true, isMarked: (row) => row.is_on_blocking_path, which: "first iterators" }),
    sources(iterators, dataset("pipelines")),
  ];
}

function inputPipelines() {
  const pipelines = dataset("pipelines");
  if (pipelines.rows.length === 0) return "no tf.data pipeline was called during the capture, other than to move data to a device.";
  const options = pipelines.rows.map((row, at) => [`${row.pipeline} of ${row.host}`, () => pipelineTree(row, at)]);
  return [choice("Pipeline", options), note(cutNotice(pipelines, "slowest pipelines"))];
}
