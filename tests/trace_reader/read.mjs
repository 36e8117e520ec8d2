// Loads a trace with the engine of Chrome DevTools' performance panel, and prints the slices that it placed on each
// thread. The engine leaves out any slice that does not nest, so a count that is short means a bad trace.
import fs from "node:fs";
import zlib from "node:zlib";
import * as Trace from "@paulirish/trace_engine";

globalThis.DOMRect ??= class {};
const { traceEvents } = JSON.parse(zlib.gunzipSync(fs.readFileSync(process.argv[2])));
const processor = new Trace.Processor.TraceProcessor(Trace.Handlers.ModelHandlers, { showAllEvents: true });
await processor.parse(traceEvents, {});

const threads = [];
for (const [pid, { threads: byId }] of processor.data.Renderer.processes) {
  for (const thread of byId.values()) {
    const count = (nodes) => [...nodes].reduce((sum, node) => sum + 1 + count(node.children), 0);
    const name = processor.data.Meta.processNames.get(pid)?.args.name;
    threads.push({ process: name, thread: thread.name, slices: count(thread.tree?.roots ?? []) });
  }
}
console.log(JSON.stringify(threads));
