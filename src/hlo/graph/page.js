const [svg, search, count, details] = ["svg", "input", "output", "pre"].map((tag) => document.querySelector(tag));
const box = svg.viewBox.baseVal;
const whole = { x: 0, y: 0, width: box.width, height: box.height };
const ops = [...svg.querySelectorAll(".op")];
const pointOf = (x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());

function select(op) {
  svg.querySelectorAll(".lit").forEach((element) => element.classList.remove("lit"));
  const edges = svg.querySelectorAll(`[data-from=${op.id}], [data-to=${op.id}]`);
  const lanes = [...edges].flatMap((edge) => [...svg.querySelectorAll(`[data-from=${edge.dataset.from}]:not(.end)`)]);
  [op, ...edges, ...lanes].forEach((element) => element.classList.add("lit"));
  details.textContent = op.querySelector("title").textContent.replaceAll("\n", "\n\n");
}

function goTo(op) {
  select(op);
  const { left, top, right, bottom } = op.getBoundingClientRect();
  const [start, end] = [pointOf(left, top), pointOf(right, bottom)];
  const width = Math.max(svg.clientWidth, 1.2 * (end.x - start.x));
  const height = Math.max(svg.clientHeight, 1.2 * (end.y - start.y));
  Object.assign(box, { x: (start.x + end.x - width) / 2, y: (start.y + end.y - height) / 2, width, height });
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  const [at, factor] = [pointOf(event.clientX, event.clientY), Math.exp(event.deltaY * (event.deltaMode ? 0.05 : 0.002))];
  const [x, y] = [at.x + (box.x - at.x) * factor, at.y + (box.y - at.y) * factor];
  Object.assign(box, { x, y, width: box.width * factor, height: box.height * factor });
}, { passive: false });

let held = null;
svg.addEventListener("pointerdown", (event) => (held = pointOf(event.clientX, event.clientY)));
addEventListener("pointerup", () => (held = null));
addEventListener("pointermove", (event) => {
  if (!held) return;
  const at = pointOf(event.clientX, event.clientY);
  Object.assign(box, { x: box.x + held.x - at.x, y: box.y + held.y - at.y });
});
svg.addEventListener("dblclick", () => Object.assign(box, whole));
svg.addEventListener("click", (event) => event.target.closest(".op") && select(event.target.closest(".op")));
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", () => goTo(document.getElementById(button.dataset.op)));
}

// Ops that have the text in their name come before those that only mention it. Enter goes to the next.
let [found, current] = [[], 0];
function showFound() {
  count.textContent = found.length ? `${current + 1} of ${found.length}` : search.value && "Nothing found";
  if (found.length) goTo(found[current]);
}
search.addEventListener("input", () => {
  const typed = search.value.trim().toLowerCase();
  const having = (part) => ops.filter((op) => typed && op.querySelector(part).textContent.toLowerCase().includes(typed));
  [found, current] = [[...new Set([...having(".name"), ...having("title")])], 0];
  showFound();
});
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !found.length) return;
  current = (current + 1) % found.length;
  showFound();
});

const focused = svg.querySelector(".focus");
if (focused) select(focused);
