"""The style and the script of the page's player, which builds itself from the JSON beside it.

The script sets only `textContent` and attributes, so no text from a dataset becomes markup.
"""

STYLE = """
:root { --light: 42% } @media (prefers-color-scheme: dark) { :root { --light: 66% } }
.player { margin-top: 1.5rem; border: 1px solid var(--faint); border-radius: .5rem; padding: 1rem }
.player p { margin: .6rem 0 0; overflow-wrap: anywhere } .task { font-weight: 600 }
.player p:empty { display: none }
button, select { font: inherit; color: inherit; background: Canvas; cursor: pointer;
  border: 1px solid var(--faint); border-radius: .35rem; padding: .3rem .7rem }
.choices { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(11rem, 45%), 1fr));
  gap: .5rem }
.choices button { display: grid; align-content: start; text-align: left; line-height: 1.3 }
[aria-pressed=true] { border-color: var(--accent); box-shadow: 0 0 0 1px var(--accent) }
.controls { display: flex; flex-wrap: wrap; gap: .5rem; align-items: center; margin-top: .8rem }
.controls button { width: 5rem }
.controls input { flex: 1 1 10rem; min-width: 0; accent-color: var(--accent) }
.clock, .now { font-variant-numeric: tabular-nums } .clock { white-space: nowrap }
.stage { display: flex; flex-wrap: wrap; gap: .8rem 1.5rem; margin-top: .8rem; align-items: start }
.stage > div { flex: 1 1 20rem; min-width: 0; display: grid; gap: .6rem }
.stage > .cameras { grid-template-columns: repeat(auto-fit, minmax(min(12rem, 45%), 1fr));
  flex-grow: .7 }
.stage > .cameras:has(figure + figure) { flex-grow: 1.4 } .stage > div:empty { display: none }
.stage figure { max-width: none; min-width: 0 } figcaption { overflow-wrap: anywhere }
.range { float: right; margin: .15rem 0 0 .5rem }
.cameras img { display: block; width: 100%; max-height: 26rem; object-fit: contain;
  background: #8881 }
.cameras img.large { image-rendering: auto } .cameras small { display: block }
.now { font-size: .8rem; display: flex; flex-wrap: wrap; column-gap: .3rem }
.now span { min-width: 4.6em; white-space: nowrap } .now.wide span { min-width: 10em }
.chart { position: relative; background: #8881; cursor: col-resize; touch-action: pan-y;
  user-select: none }
.chart svg { height: 5.5rem; overflow: visible; fill: none }
.chart > * { will-change: transform } /* so that a moving cursor repaints no lines */
.chart path { stroke-width: 1.5; vector-effect: non-scaling-stroke; stroke-linejoin: round;
  stroke-linecap: round }
.cursor { position: absolute; top: 0; bottom: 0; left: var(--at); border-left: 1.5px solid }
"""

SCRIPT = """
"use strict";
const colour = line => `hsl(${(210 + line * 137.5) % 360} 62% var(--light))`;
const figure = value => value === null ? "NaN" : String(Number(value.toPrecision(4)));

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addShape(parent, tag, attributes) {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return shape;
}

// Each of these two returns what shows a step.
function addCamera(parent, camera, stride) {
  const box = add(parent, "figure"), image = add(box, "img", {alt: camera.key, decoding: "sync"});
  image.onload = () => image.classList.toggle("large", image.naturalWidth > 200);
  add(add(box, "figcaption", {textContent: camera.key}), "small", {textContent: camera.caption});
  let shown;
  return step => {
    const frame = Math.floor(step / stride);
    if (frame !== shown) image.src = "data:image/jpeg;base64," + camera.frames[shown = frame];
  };
}

function addPlot(parent, plot, last, seek) {
  const box = add(parent, "figure"), caption = add(box, "figcaption", {textContent: plot.key});
  if (plot.size > plot.lines.length) {
    add(caption, "small", {textContent: ` the first ${plot.lines.length} of ${plot.size}`});
  }
  const chart = add(box, "div", {className: "chart"}), ranges = plot.stretch > 1;
  const svg = addShape(chart, "svg", {viewBox: "0 0 1000 100", preserveAspectRatio: "none"});
  const values = plot.lines.flat().filter(value => value !== null).sort((a, b) => a - b);
  const low = values[0] ?? null, high = values.at(-1) ?? null;
  const x = point => 1000 * (ranges ? (point >> 1) * plot.stretch : point) / (last || 1);
  const y = value => high > low ? 96 - 92 * (value / 2 - low / 2) / (high / 2 - low / 2) : 50;
  const now = add(box, "div", {className: ranges ? "now wide" : "now"});
  const readouts = plot.lines.map((line, number) => {
    const moves = line.map((value, point) => value === null ? "" :
      `${(line[point - 1] ?? null) === null ? "M" : "L"}${x(point)} ${y(value)}h0`);
    addShape(svg, "path", {d: moves.join(""), stroke: colour(number)});
    return add(now, "span", {style: `color: ${colour(number)}`});
  });
  add(caption, "small", {className: "range", textContent: `${figure(low)} to ${figure(high)}`});
  add(chart, "div", {className: "cursor"});
  chart.onpointerdown = chart.onpointermove = event => {
    if (event.buttons !== 1) return;
    const {left, width} = chart.getBoundingClientRect();
    chart.setPointerCapture(event.pointerId);
    seek(Math.round((event.clientX - left) / width * last));
  };
  return step => plot.lines.forEach((line, number) => {
    const point = ranges ? 2 * Math.floor(step / plot.stretch) : step;
    readouts[number].textContent = line.slice(point, point + 1 + ranges).map(figure).join(" to ");
  });
}

for (const root of document.querySelectorAll(".player")) {
  const {clips, fps, rate} = JSON.parse(root.querySelector("script").textContent);
  const choices = add(root, "div", {className: "choices"});
  const controls = add(root, "div", {className: "controls"});
  const task = add(root, "p", {className: "task"}), stage = add(root, "div", {className: "stage"});
  const note = add(add(root, "p"), "small");
  const button = add(controls, "button", {textContent: "Play"});
  const scrubber = add(controls, "input", {type: "range", min: 0, ariaLabel: "step"});
  const clock = add(controls, "span", {className: "clock"});
  const speed = add(controls, "select", {ariaLabel: "speed"});
  for (const times of [0.25, 0.5, 1, 2, 4, 16]) {
    add(speed, "option", {value: times, textContent: `${times}\\u00d7`, selected: times === 1});
  }
  let clip, views, position, request = null;

  function seek(to) {
    const last = clip.steps - 1, step = Math.floor(position = Math.max(0, Math.min(to, last)));
    const padded = (text, longest) => String(text).padStart(String(longest).length, "\\u2007");
    const seconds = steps => (steps / fps).toFixed(1);
    scrubber.value = step;
    clock.textContent = `step ${padded(step, last)} of ${last}` +
      (fps ? `, ${padded(seconds(step), seconds(last))} s` : "");
    task.textContent = clip.tasks.findLast(([start]) => start <= step)?.[1] ?? "";
    stage.style.setProperty("--at", `${100 * step / (last || 1)}%`);
    for (const show of views) show(step);
  }

  function pause() {
    cancelAnimationFrame(request);
    request = null;
    button.textContent = "Play";
  }

  function play() {
    let before;
    function tick(time) {
      seek(position + (time - (before ?? time)) / 1000 * rate * speed.value);
      before = time;
      if (position < clip.steps - 1) request = requestAnimationFrame(tick); else pause();
    }
    if (position >= clip.steps - 1) seek(0);
    button.textContent = "Pause";
    request = requestAnimationFrame(tick);
  }

  function choose(number) {
    clip = clips[number];
    [...choices.children].forEach((each, at) => each.setAttribute("aria-pressed", at === number));
    stage.replaceChildren();
    const cameras = add(stage, "div", {className: "cameras"}), plots = add(stage, "div");
    views = [
      ...clip.cameras.map(camera => addCamera(cameras, camera, clip.stride)),
      ...clip.plots.map(plot => addPlot(plots, plot, clip.steps - 1, seek)),
    ];
    scrubber.max = clip.steps - 1;
    note.textContent = clip.note;
    seek(0);
  }

  clips.forEach((each, number) => {
    const choice = add(choices, "button", {textContent: each.name, onclick: () => choose(number)});
    for (const line of each.about) add(choice, "small", {textContent: line});
  });
  button.onclick = () => request === null ? play() : pause();
  scrubber.oninput = () => seek(scrubber.valueAsNumber);
  choose(0);
}
"""
