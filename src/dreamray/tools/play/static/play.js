// Draws what the server sends, and tells it which keys are held. The dream itself runs in Python.
import { $, make, number } from "./elements.js";
import { STEPS, Trace } from "./traces.js";

const SIDES = ["dream", "real"];
const SWITCH_KEYS = { Space: "paused", KeyN: "steps", KeyR: "resets", KeyG: "agent", KeyB: "beside", KeyV: "sees_real" };
const NUDGE_KEYS = { "-": ["speed", -1], "+": ["speed", 1], "=": ["speed", 1], "[": ["temperature", -0.1], "]": ["temperature", 0.1] };
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };
const MOST_EPISODES = 5, MOST_ACTION_TRACES = 3;

const socket = new WebSocket(new URL("socket", location).href.replace("http", "ws"));
const wishes = { sliders: {}, agent: false, beside: false, sees_real: false, paused: true, resets: 0, steps: 0 };
const held = new Set(), playKeys = new Set(), buttons = new Map(), sliders = [], traces = [], actionTraces = [];
// The first action starts the clock. After that, an action takes one step while the game is paused.
let history = [], latest = { step: 0 }, hasBegun = false, episodes = 0;

const keycap = (key) => (key ? [" ", make("kbd", {}, ARROWS[key] ?? key.replace(/^(Key|Digit)/, ""))] : []);

function send(changes = {}) {
  Object.assign(wishes, changes);
  hasBegun ||= !wishes.paused || wishes.steps > 0;
  for (const name of ["paused", "agent", "beside", "sees_real"]) $(`#${name}`).ariaPressed = wishes[name];
  $("#sees_real").hidden = !wishes.beside;
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ ...wishes, held: [...held] }));
  showStatus();
}

function showStatus() {
  let text = wishes.agent ? "The agent is playing." : "You are playing.";
  if (wishes.agent && latest.real) {
    text = wishes.sees_real
      ? "The agent sees the real env, and the dream gets its actions."
      : "The agent sees only the dream, so the real side may fail. V lets it see the real env.";
  }
  if (wishes.paused) text = hasBegun ? "Paused. An action now takes one step, and Space goes on." : "Paused until your first action.";
  if (latest.awaitsReal) text = "The real env has not answered yet, and the dream goes on meanwhile.";
  $("#status").textContent = socket.readyState > WebSocket.OPEN ? "Stopped." : `Step ${latest.step}. ${text}`;
}

function act(changes = {}, isPress = true) {
  const pace = !hasBegun ? { paused: false } : wishes.paused && isPress ? { steps: wishes.steps + 1 } : {};
  send({ ...changes, ...pace, agent: false });
}

function hold(code) {
  held.add(code);
  act();
}

function release(code) {
  if (held.delete(code)) send();
}

function flip(name) {
  if ($(`#${name}`).disabled || $(`#${name}`).hidden) return;
  if (name === "beside") $("#problem").textContent = "";
  const also = { agent: { paused: hasBegun && wishes.paused && wishes.agent }, steps: { paused: true } }[name];
  send({ [name]: typeof wishes[name] === "number" ? wishes[name] + 1 : !wishes[name], ...also });
}

function turn(name, position) {
  const dial = Object.assign($(`#${name}`), { value: position });
  const value = name === "speed" ? 2 ** dial.valueAsNumber : dial.valueAsNumber;
  dial.ariaValueText = dial.parentElement.querySelector("output").value = number(value, 3);
  send({ [name]: value });
}

function addButtons(group) {
  const row = make("div", { className: "row" }, make("span", {}, group.name));
  const place = ({ key }) => ({ ArrowLeft: -1, ArrowRight: 1 })[key] ?? 0;
  for (const { code, key, label } of group.buttons.toSorted((a, b) => place(a) - place(b))) {
    const letGo = () => release(code);
    const onkeydown = (event) => void (["Enter", " "].includes(event.key) && !event.repeat && hold(code));
    const ends = { onpointerup: letGo, onpointerleave: letGo, onpointercancel: letGo, onkeyup: letGo, onblur: letGo };
    buttons.set(code, row.appendChild(make("button", { onpointerdown: () => hold(code), onkeydown, ...ends }, label, ...keycap(key))));
    playKeys.add(key);
  }
  $("#actions").append(row);
}

function addSlider({ name, keys, rest, low, high }, place) {
  const input = make("input", { type: "range", min: -1, max: 1, step: 0.05, ariaLabel: name }), output = make("output");
  const show = (value) => {
    input.value = value;
    input.ariaValueText = output.value = number(Math.round((low + ((value + 1) / 2) * (high - low)) * 1e6) / 1e6, 2);
  };
  input.oninput = () => {
    show(input.valueAsNumber);
    act({ sliders: { ...wishes.sliders, [place]: input.valueAsNumber } }, false);
  };
  const letGo = () => {
    delete wishes.sliders[place];
    show(rest);
    send();
  };
  Object.assign(input, { onblur: letGo, onpointerup: letGo, onpointercancel: letGo });
  show(rest);
  keys.forEach((key) => playKeys.add(key));
  sliders.push(show);
  $("#actions").append(make("label", { className: "row" }, make("span", {}, name), ...keycap(keys[0]), input, ...keycap(keys[1]), output));
}

function layOut(hello) {
  document.title = `${hello.title} · dreamray`;
  $("#title").textContent = hello.title;
  $("#beside").disabled = Boolean(hello.noEnv);
  $("#no-env").textContent = hello.noEnv ? `No real env: ${hello.noEnv}.` : "";
  $("#sides").classList.toggle("drawn", !hello.seesImages);
  hello.groups.forEach(addButtons);
  hello.sliders.forEach(addSlider);
  traces.push(...hello.traces.map((name) => new Trace(name)));
  actionTraces.push(...hello.actions.slice(0, MOST_ACTION_TRACES).map((name) => new Trace(name)));
  $("#traces").append(...[...traces, ...actionTraces].map((trace) => trace.figure));
  turn("speed", Math.log2(hello.speed));
  // The slider's steps must not change the temperature until it is moved.
  $("#temperature").value = hello.temperature;
  $("#temperature ~ output").value = number(hello.temperature, 3);
}

function drawSide(name, side) {
  const image = $(`#${name} img`);
  $(`#${name}`).hidden = !side;
  if (!side) return;
  $(`#${name} .score`).textContent = `return ${number(side.score)}`;
  $(`#${name} .ending`).textContent = side.ending ? "ended" : "";
  image.classList.toggle("over", Boolean(side.ending));
  // Some engines draw nothing after the end.
  if (side.picture && !(side.ending && image.src)) Object.assign(image, { src: side.picture, hidden: false });
}

function drawTraces() {
  const line = (name, read) =>
    history.filter((frame) => frame[name]?.steps === frame.step).map((frame) => [frame.step, ...read(frame[name])]).filter(([, value]) => value != null);
  traces.forEach((trace, place) => {
    const [dream, real] = SIDES.map((name) => line(name, (side) => [side.values[place]]));
    trace.draw(dream, real, line("dream", (side) => (side.values[place] == null ? [] : (side.band?.[place] ?? []))));
  });
  const acted = history.filter((frame) => frame.action);
  actionTraces.forEach((trace, place) => trace.draw(acted.map((frame) => [frame.step, frame.action.values[place]])));
}

function noteEpisode(frame) {
  const told = SIDES.filter((name) => frame[name]).flatMap((name) => {
    const { score, steps, ending } = frame[name];
    return [make("b", {}, `${name === "dream" ? "Dream" : "Real"}: return ${number(score)}`), ` in ${steps} steps${ending ? `; ${ending}` : " so far"}. `];
  });
  $("#episodes").prepend(make("li", { value: ++episodes }, ...told));
  $("#episodes").children[MOST_EPISODES]?.remove();
}

function draw(frame) {
  if (frame.isOver && !latest.isOver) noteEpisode(frame);
  if (!frame.step) history = [];
  if (frame.step !== history.at(-1)?.step) history = [...history.slice(1 - STEPS), frame];
  latest = frame;
  for (const name of SIDES) drawSide(name, frame[name]);
  for (const [code, button] of buttons) button.ariaPressed = Boolean(frame.action?.buttons.includes(code));
  frame.action?.sliders.forEach((value, place) => place in wishes.sliders || sliders[place](value));
  $("#legend").hidden = !frame.dream.band;
  drawTraces();
  if (frame.problem) {
    $("#problem").textContent = frame.problem;
    send({ beside: false });
  }
  showStatus();
}

socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  message.hello ? layOut(message.hello) : draw(message);
};
socket.onclose = () => {
  $("#problem").textContent =
    "Another tab has taken the dream, and reloading takes it back; or its server has stopped, and `dreamray play` prints a new address.";
  showStatus();
};
for (const name of Object.values(SWITCH_KEYS)) $(`#${name}`).onclick = () => flip(name);
for (const name of ["speed", "temperature"]) $(`#${name}`).oninput = ({ target }) => turn(name, target.value);
$("#dream img").onload = ({ target }) => $("#sides").classList.toggle("wide", target.naturalWidth > 2 * target.naturalHeight);
// A control keeps the focus, and with it Space or the arrows, only if the keyboard has brought it there.
onpointerup = () => setTimeout(() => document.activeElement.blur());
onkeydown = (event) => {
  const isFocusedControls = event.target.matches(event.code === "Space" ? "button" : event.code in ARROWS ? "input" : "#none");
  if (event.key === "Escape") event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || isFocusedControls) return;
  if (event.key in NUDGE_KEYS) {
    const [name, change] = NUDGE_KEYS[event.key];
    turn(name, $(`#${name}`).valueAsNumber + change);
  } else if (event.code in SWITCH_KEYS) {
    if (!event.repeat || event.code === "KeyN") flip(SWITCH_KEYS[event.code]);
  } else if (!playKeys.has(event.code)) return;
  else if (!event.repeat) hold(event.code);
  event.preventDefault();
};
onkeyup = (event) => release(event.code);
onblur = () => [...held].forEach(release);
