// A state's whole name finds only that state, so that 12 does not also find 120.
function search(box) {
  const rows = [...box.nextElementSibling.querySelectorAll("tr")].slice(1);
  const names = rows.map(row => row.cells[0].textContent.toLowerCase());
  const wanted = box.value.trim().toLowerCase(), isWhole = names.includes(wanted);
  rows.forEach((row, i) => { row.hidden = isWhole ? names[i] !== wanted : !names[i].includes(wanted); });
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
  Plotly.newPlot(id, figure.data, {...figure.layout, dragmode: false}, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: {format: "svg", filename},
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
