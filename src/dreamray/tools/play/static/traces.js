// A chart of one number over the latest steps, with its scale.
import { make, number } from "./elements.js";

export const STEPS = 150;
const LEAST_STEPS = 40;
const SHAPES = `<text y="10"></text><text y="60"></text><text x="18%" y="73"></text><text x="100%" y="73" text-anchor="end"></text>
  <svg x="18%" width="82%" height="62" viewBox="0 -.04 1 1.08" preserveAspectRatio="none">
  <polygon/><polyline class="real"/><polyline class="dream"/></svg>`;

export class Trace {
  #svg = Object.assign(document.createElementNS("http://www.w3.org/2000/svg", "svg"), { innerHTML: SHAPES });
  #latest = make("span");

  constructor(name) {
    this.figure = make("figure", {}, make("figcaption", {}, make("span", {}, name), this.#latest), this.#svg);
  }

  // Each line is a list of [step, value], and the band one of [step, low, high].
  draw(dream, real = [], band = []) {
    const values = [...dream, ...real].map(([, value]) => value);
    const first = Math.min(dream[0]?.[0] ?? Infinity, real[0]?.[0] ?? Infinity), count = Math.max(dream.length, real.length);
    const last = first + Math.max(LEAST_STEPS, count - 1);
    let [low, high] = [Math.min(...values), Math.max(...values)];
    // A band may widen the scale a little, but must not flatten the lines.
    const room = (high - low || Math.abs(high) || 1) / 2;
    low = Math.max(low - room, Math.min(low, ...band.map(([, edge]) => edge)));
    high = Math.min(high + room, Math.max(high, ...band.map(([, , edge]) => edge)));
    if (low === high) [low, high] = [low - room, high + room];
    const points = (line) => line.map(([step, value]) => `${(step - first) / (last - first)},${(high - value) / (high - low)}`).join(" ");
    const outline = [...band, ...band.map(([step, , edge]) => [step, edge]).reverse()];
    for (const [shape, line] of Object.entries({ polygon: outline, ".real": real, ".dream": dream })) {
      this.#svg.querySelector(shape).setAttribute("points", points(line));
    }
    const labels = count ? [number(high, 2), number(low, 2), `step ${first}`, last] : [];
    this.#svg.querySelectorAll("text").forEach((text, place) => (text.textContent = labels[place] ?? ""));
    this.#latest.textContent = number(dream.at(-1)?.[1], 3);
  }
}
