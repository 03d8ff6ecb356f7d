// The page is whole without this. It adds readings under the pointer, sorting, finding, enlarging and reloading.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const made = (tag, className, textContent = "") => Object.assign(document.createElement(tag), { className, textContent });

for (const plot of all(".plot")) {
  const { name, low, high, lines } = JSON.parse(plot.dataset.readings);
  const keys = all(".key", plot.parentNode), rule = made("i", "mark"), reading = made("div", "reading");
  const nearest = (points, x) => points.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const [x] = nearest(lines.flat(), low + ((clientX - left) / width) * (high - low));
    const place = (100 * (x - low)) / (high - low);
    reading.replaceChildren(made("p", "muted", `${name} ${+x.toFixed(3)}`));
    lines.forEach((points, at) => {
      const point = points.findLast(([other]) => other <= x);
      if (!point || x > points.at(-1)[0]) return;
      reading.appendChild(made("p", "")).append(keys[at].cloneNode(true), made("b", "", point[1]));
    });
    rule.style.left = `${place}%`;
    reading.style.inset = place < 50 ? "0 0 auto auto" : "0 auto auto 0";
    plot.append(rule, reading);
  };
  plot.onpointerleave = () => [rule, reading].forEach((part) => part.remove());
}

const onPress = (element, act) => {
  element.tabIndex = 0;
  element.onclick = act;
  element.onkeydown = ({ key }) => key === "Enter" && act();
};

for (const head of all(".sortable thead th")) {
  const table = head.closest("table"), body = table.tBodies[0];
  const text = (row) => row.cells[head.cellIndex].dataset.order ?? row.cells[head.cellIndex].textContent;
  const number = (row) => Number(text(row).replaceAll(",", ""));
  const isBlank = (row) => text(row) === "–";
  onPress(head, () => {
    const sign = head.ariaSort === "ascending" ? -1 : 1;
    const order = (a, b) => number(a) - number(b) || text(a).localeCompare(text(b), "en", { numeric: true });
    all("thead th", table).forEach((other) => (other.ariaSort = null));
    head.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => isBlank(a) - isBlank(b) || sign * order(a, b)));
  });
}

for (const finder of all("input[type=search]")) {
  finder.oninput = () => {
    for (const row of all("tbody tr", finder.parentNode)) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(finder.value.toLowerCase());
    }
  };
}

for (const figure of all(".example, .samples .picture")) onPress(figure, () => figure.classList.toggle("enlarged"));

const stale = document.getElementById("stale"); // only while the run is going
if (stale) {
  const minutes = Math.floor((Date.now() / 1000 - document.body.dataset.written) / 60);
  stale.hidden = minutes < 10;
  stale.querySelector("span").textContent = minutes;
  let reloading;
  const postpone = () => {
    clearTimeout(reloading);
    reloading = setTimeout(() => location.reload(), 30000);
  };
  for (const event of ["pointermove", "pointerdown", "keydown", "scroll"]) addEventListener(event, postpone, true);
  postpone();
}
