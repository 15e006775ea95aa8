// Draws what the server sends, and tells it which keys are held. The dream itself runs in Python.
const TRACE_STEPS = 150;
const SIDES = ["dream", "real"];
const SWITCH_KEYS = { Space: "paused", KeyG: "agent", KeyB: "beside", KeyR: "resets" };
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

const $ = (selector) => document.querySelector(selector);
const socket = new WebSocket(new URL("socket", location).href.replace("http", "ws"));
const wishes = { sliders: {}, agent: false, beside: false, paused: true, resets: 0 };
const held = new Set(), playKeys = new Set(), buttons = new Map(), sliders = [], canvases = [];
let history = [], step = 0, problem = "";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const keycap = (key) => (key ? [make("kbd", {}, ARROWS[key] ?? key.replace(/^(Key|Digit)/, ""))] : []);
const number = (value) => (value ?? 0).toLocaleString("en", { maximumSignificantDigits: 4 });

function send(changes = {}) {
  Object.assign(wishes, changes);
  for (const name of ["paused", "agent", "beside"]) $(`#${name}`).setAttribute("aria-pressed", wishes[name]);
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ ...wishes, held: [...held] }));
  showStatus();
}

function showStatus() {
  const who = wishes.paused ? "Paused. Press an action to play, or let the agent." : wishes.agent ? "The agent is playing." : "You are playing.";
  $("#status").textContent = problem || `Step ${step}. ${who}`;
}

function hold(code) {
  held.add(code);
  send({ paused: false, agent: false });
}

function release(code) {
  if (held.delete(code)) send();
}

function flip(name) {
  if ($(`#${name}`).disabled) return;
  if (name === "beside") problem = "";
  send({ [name]: name === "resets" ? wishes.resets + 1 : !wishes[name], ...(name === "agent" && { paused: false }) });
}

function layOut(hello) {
  document.title = `${hello.title} · dreamray`;
  $("#title").textContent = hello.title;
  $("#beside").disabled = Boolean(hello.noEnv);
  $("#no-env").textContent = hello.noEnv ? `No real env: ${hello.noEnv}.` : "";
  $("#temperature").value = hello.temperature;
  $("output").value = hello.temperature.toFixed(2);
  for (const group of hello.groups) {
    const row = make("div", { className: "row" }, make("span", {}, group.name));
    const place = ({ key }) => ({ ArrowLeft: -1, ArrowRight: 1 })[key] ?? 0;
    for (const { code, key, value } of group.buttons.toSorted((a, b) => place(a) - place(b))) {
      const letGo = () => release(code);
      const events = { onpointerdown: () => hold(code), onpointerup: letGo, onpointerleave: letGo, onpointercancel: letGo };
      buttons.set(code, row.appendChild(make("button", events, String(value), ...keycap(key))));
      playKeys.add(key);
    }
    $("#actions").append(row);
  }
  hello.sliders.forEach(({ name, keys }, place) => {
    const slider = make("input", { type: "range", min: -1, max: 1, step: 0.02, value: 0 });
    slider.oninput = () => send({ sliders: { ...wishes.sliders, [place]: slider.valueAsNumber }, paused: false, agent: false });
    keys.forEach((key) => playKeys.add(key));
    sliders.push(slider);
    $("#actions").append(make("label", { className: "row" }, make("span", {}, name), ...keycap(keys[0]), slider, ...keycap(keys[1])));
  });
  for (const name of hello.traces) {
    canvases.push(make("canvas"));
    $("#traces").append(make("figure", {}, make("figcaption", {}, make("span", {}, name), make("span")), canvases.at(-1)));
  }
}

function draw(frame) {
  step = frame.step;
  for (const name of SIDES) {
    const side = frame[name], image = $(`#${name} img`);
    $(`#${name}`).hidden = !side;
    if (!side) continue;
    $(`#${name} .score`).textContent = `return ${number(side.score)}`;
    $(`#${name} .ending`).textContent = side.ending ?? "";
    image.classList.toggle("over", Boolean(side.ending));
    // Some engines draw nothing after the end.
    if (side.picture && !(side.ending && image.src)) Object.assign(image, { src: side.picture, hidden: false });
  }
  for (const [code, button] of buttons) button.setAttribute("aria-pressed", Boolean(frame.action?.buttons.includes(code)));
  frame.action?.sliders.forEach((value, place) => sliders[place].matches(":active") || (sliders[place].value = value));
  history = step ? [...history.slice(1 - TRACE_STEPS), frame] : [frame];
  canvases.forEach(drawTrace);
  if (frame.problem) {
    problem = frame.problem;
    send({ beside: false });
  }
  showStatus();
}

function drawTrace(canvas, place) {
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio), height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const lines = SIDES.map((name) => history.filter((frame) => frame[name]?.steps === frame.step).map((frame) => frame[name].values[place]));
  const low = Math.min(...lines.flat()), range = Math.max(...lines.flat()) - low, pen = canvas.getContext("2d");
  const across = width / Math.max(40, history.length - 1);
  lines.forEach((line, side) => {
    pen.beginPath();
    line.forEach((value, time) => pen.lineTo(time * across, height * (range ? 0.92 - (0.84 * (value - low)) / range : 0.5)));
    Object.assign(pen, { strokeStyle: getComputedStyle(canvas).getPropertyValue(`--${SIDES[side]}`), lineWidth: 2 * devicePixelRatio });
    pen.stroke();
  });
  canvas.previousSibling.lastChild.textContent = number(lines[0].at(-1));
}

socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  message.hello ? layOut(message.hello) : draw(message);
};
socket.onclose = () => {
  problem = "The dream has stopped, or another tab has taken it. Reload to try again.";
  showStatus();
};
for (const name of Object.values(SWITCH_KEYS)) $(`#${name}`).onclick = () => flip(name);
$("#dream img").onload = ({ target }) => $("#sides").classList.toggle("wide", target.naturalWidth > 2 * target.naturalHeight);
$("#temperature").oninput = ({ target }) => {
  $("output").value = target.valueAsNumber.toFixed(2);
  send({ temperature: target.valueAsNumber });
};
onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !(playKeys.has(event.code) || event.code in SWITCH_KEYS)) return;
  event.preventDefault();
  if (!event.repeat) event.code in SWITCH_KEYS ? flip(SWITCH_KEYS[event.code]) : hold(event.code);
};
onkeyup = (event) => {
  if (event.code === "Space") event.preventDefault(); // or it would also click the button in focus
  release(event.code);
};
onblur = () => [...held].forEach(release);
