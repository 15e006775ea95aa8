export const $ = (selector) => document.querySelector(selector);
export const number = (value, digits = 4) => value?.toLocaleString("en", { maximumSignificantDigits: digits }) ?? "";

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
