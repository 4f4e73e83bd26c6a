const FIRST_ROWS = 20;

// A long table shows its first rows until all are asked for, so that only the page scrolls.
// A state's whole name finds only that state, so that 12 does not also find 120.
function listRows(section) {
  const [box, count, button] = ["input[type=search]", "[role=status]", "button"].map(part => section.querySelector(part));
  const rows = [...section.querySelectorAll("tr")].slice(1);
  const names = rows.map(row => row.cells[0].textContent.toLowerCase());
  let showsAll = false;
  const list = () => {
    const typed = box?.value.trim() ?? "", wanted = typed.toLowerCase(), isWhole = names.includes(wanted);
    const found = rows.filter((_, i) => !wanted || (isWhole ? names[i] === wanted : names[i].includes(wanted)));
    const isLong = found.length > 1.5 * FIRST_ROWS && !(wanted && isWhole);
    const shown = new Set(isLong && !showsAll ? found.slice(0, FIRST_ROWS) : found);
    rows.forEach(row => { row.hidden = !shown.has(row); });
    count.textContent = !found.length && typed ? `No state in this table matches “${typed}”.`
      : isLong ? `${shown.size.toLocaleString("en")} of ${found.length.toLocaleString("en")} rows are shown.` : "";
    button.hidden = !isLong;
    button.textContent = showsAll ? "Show fewer" : "Show all";
  };
  box?.addEventListener("input", list);
  button.onclick = () => {
    showsAll = !showsAll;
    list();
    if (!showsAll) button.scrollIntoView({block: "nearest"});
  };
  list();
}

function markWideTables() {
  for (const frame of document.querySelectorAll(".scroll")) {
    const mark = () => frame.classList.toggle("wide", frame.scrollWidth > frame.clientWidth + 1);
    const observer = new ResizeObserver(() => requestAnimationFrame(mark));
    [frame, frame.firstElementChild].forEach(each => observer.observe(each));
    mark();
  }
}

// A figure is saved in dark ink on white, as documents need it, whatever the page's colours are.
function saveFigure(plot, filename) {
  const layout = structuredClone(plot.layout);
  layout.paper_bgcolor = layout.plot_bgcolor = "#fff";
  layout.font.color = "#1c1c1c";
  layout.xaxis.gridcolor = layout.yaxis.gridcolor = "#ddd";
  Plotly.downloadImage({data: plot.data, layout}, {format: "svg", filename, width: plot.clientWidth, height: layout.height});
}

// Dragging is off until a button asks for it, so that a swipe over a figure scrolls the page.
function drawFigure(id, figure, filename) {
  const colours = () => {
    const colour = name => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
    return {
      paper_bgcolor: colour("--paper"), plot_bgcolor: colour("--paper"), "font.color": colour("--ink"),
      "xaxis.gridcolor": colour("--rule"), "yaxis.gridcolor": colour("--rule"),
    };
  };
  const save = {name: "save", title: "Download as SVG", icon: Plotly.Icons.camera, click: plot => saveFigure(plot, filename)};
  Plotly.newPlot(id, figure.data, {...figure.layout, dragmode: false}, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [[save, "zoom2d", "pan2d", "resetScale2d"]],
  });
  Plotly.relayout(id, colours());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => Plotly.relayout(id, colours()));
}

function drawArrows(id, map) {
  const [slider, shownStep, layer, grid] = ["input", "output", "select", ".cells"].map(
    part => document.getElementById(id).querySelector(part));
  const columns = 1 + Math.max(...map.places.map(place => place[1]));
  grid.style.cssText = `--columns: ${columns}; grid-template-columns: repeat(${columns}, 1fr); max-width: ${Math.min(3.2 * columns, 40)}rem`;
  const cells = map.places.map(([row, column], i) => {
    const cell = grid.appendChild(document.createElement("div"));
    cell.style.gridArea = `${row + 1} / ${column + 1}`;
    if (map.marks[i] !== ".") cell.dataset.mark = map.marks[i];
    return cell;
  });
  map.layers.forEach(name => layer.add(new Option(name)));
  layer.selectedIndex = map.first_layer;
  layer.hidden = map.layers.length === 1;
  slider.max = map.arrows[0].length - 1;
  const draw = () => {
    const arrows = [...map.arrows[layer.selectedIndex][slider.value]];
    const kinds = map.kinds[layer.selectedIndex][slider.value];
    shownStep.value = slider.value;
    cells.forEach((cell, i) => {
      cell.textContent = arrows[i];
      cell.className = kinds[i] === "m" ? "cell mixed" : "cell";
      cell.style.color = kinds[i] === "u" ? "#8888" : "";
    });
  };
  slider.oninput = layer.onchange = draw;
  draw();
}
