"use strict";
// What every other script builds on.

const root = document.body.dataset.root;
const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];

// Listens on the document, so that it also covers what a refresh adds.
function on(type, selector, listener) {
  const hear = (event) => {
    const element = event.target.closest?.(selector);
    if (element) listener(element, event);
  };
  document.addEventListener(type, hear, true);
}

// A string among the children is text, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A request that failed. `markup` is the server's own wording, which it has escaped.
class Failure extends Error {
  constructor(message, status, markup) {
    super(message);
    Object.assign(this, { status, markup });
  }

  get nodes() {
    return this.markup ? [...make("p", { innerHTML: this.markup }).childNodes] : [this.message];
  }
}

async function request(address, options = {}) {
  const headers = { "Content-Type": "application/json", "Modelyard-Root": root };
  const response = await fetch(address, { ...options, headers }).catch(() => {
    throw new Failure("Airflow does not answer. Try again in a moment.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Failure("Your login has ended. Reload the page to log in.", 401);
  const { markup } = await response.json().catch(() => ({}));
  throw new Failure(`Airflow answered ${response.status}.`, response.status, markup);
}

// A GET, or with a body a POST. Returns the JSON.
async function call(path, body, options = {}) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  return (await request(root + path, { ...post, ...options })).json();
}
