// The review page. Names reach the document only through textContent and title, so they stay text.
"use strict";

const find = (selector, within = document) => within.querySelector(selector);
const content = JSON.parse(find("#content").textContent);
const storageKey = `boostcl-review-${find("#content").dataset.key}`;
const dialog = find("dialog");
const OFFERED = 8; // classes that the dialog lists at once

const cards = []; // in the order of the page
// All of a person's work. A step is a list of [card number, class name], where null stands for a skip.
let steps = [];
let decisions = new Map(); // what the steps come to
let cursor = 0;
let selection = new Set([0]);
let anchor = 0; // where a selection with Shift starts
let offers = [];
let offered = 0;

// Drawing

function buildPage() {
  document.title = find("h1").textContent = content.title;
  find("#keep").hidden = !content.cards.some((card) => card.label);
  const groups = new Map();
  for (const card of [...content.cards].sort((one, other) => one.confidence - other.confidence)) {
    if (!groups.has(card.guess)) groups.set(card.guess, []);
    groups.get(card.guess).push(card);
  }
  for (const [guess, members] of groups) {
    const section = copyTemplate("#group");
    find("h2", section).textContent = guess || "No guess yet";
    find("button", section).hidden = !guess;
    find("button", section).onclick = () => acceptGroup(guess);
    find(".cards", section).append(...members.map(buildCard));
    find("main").append(section);
  }
}

function buildCard(card) {
  const figure = copyTemplate("#card");
  const sureness = card.guess ? `${Math.round(100 * card.confidence)}%` : "";
  Object.assign(card, { figure, number: cards.length });
  cards.push(card);
  figure.title = [card.path, card.label && `labelled ${card.label}`].join("\n").trim();
  find("img", figure).src = card.thumbnail;
  find("span", figure).textContent = card.label ? `labelled ${card.label}` : "";
  find("small", figure).textContent = `${sureness} ${card.path.split(/[\\/]/).pop()}`;
  figure.onclick = (event) => moveTo(card.number, event.shiftKey, event.ctrlKey || event.metaKey);
  figure.ondblclick = ask;
  return figure;
}

function copyTemplate(selector) {
  return find(selector).content.firstElementChild.cloneNode(true);
}

function draw() {
  for (const { number, figure, guess } of cards) {
    const decision = decisions.get(number);
    let state = ["", ""];
    if (decision === null) state = ["skipped", "skipped"];
    else if (decision) state = [decision === guess ? "confirmed" : "changed", `✓ ${decision}`];
    const className = state[0] + (selection.has(number) ? " selected" : "");
    // Only what has changed is touched, which keeps thousands of cards quick.
    if (figure.className !== className) figure.className = className;
    if (find("b", figure).textContent !== state[1]) find("b", figure).textContent = state[1];
  }
  const confirmed = listConfirmed().length;
  find("#status").textContent =
    `${confirmed} confirmed, ${decisions.size - confirmed} skipped, ${cards.length - decisions.size} to go`;
}

// Moving and selecting

function moveTo(number, extend = false, toggle = false) {
  cursor = Math.max(0, Math.min(number, cards.length - 1));
  if (extend) {
    const range = cards.slice(Math.min(anchor, cursor), Math.max(anchor, cursor) + 1);
    selection = new Set(range.map((card) => card.number));
  } else {
    anchor = cursor;
    if (!toggle) selection = new Set([cursor]);
    else if (!selection.delete(cursor)) selection.add(cursor);
  }
  draw();
  cards[cursor]?.figure.scrollIntoView({ block: "nearest" });
}

// Returns the nearest card in the row below (direction 1) or above (-1).
function findInNextRow(direction) {
  const here = cards[cursor]?.figure;
  const beyond = cards.filter(({ figure }) => direction * (figure.offsetTop - here.offsetTop) > here.offsetHeight / 2);
  const distance = ({ figure }) =>
    10 * Math.abs(figure.offsetTop - here.offsetTop) + Math.abs(figure.offsetLeft - here.offsetLeft);
  return beyond.sort((one, other) => distance(one) - distance(other))[0]?.number ?? cursor;
}

// Deciding

// Takes one step, in which each of some cards gets the name that `nameOf` gives it. A blank name leaves it as it is.
function decide(nameOf, chosen = cards.filter((card) => selection.has(card.number))) {
  const step = chosen.map((card) => [card.number, nameOf(card)]).filter(([, name]) => name !== "");
  if (!step.length) return;
  setSteps([...steps, step]);
  const last = step.at(-1)[0];
  const open = cards.filter((card) => !decisions.has(card.number));
  moveTo((open.find((card) => card.number > last) ?? open[0])?.number ?? last);
}

function acceptGroup(guess) {
  decide(() => guess, cards.filter((card) => card.guess === guess && !decisions.has(card.number)));
}

function undo() {
  const step = steps.at(-1);
  setSteps(steps.slice(0, -1));
  if (step) moveTo(step[0][0]);
}

function setSteps(next) {
  steps = next;
  decisions = new Map(steps.flat());
  useStorage(() => localStorage.setItem(storageKey, JSON.stringify(steps)));
}

function restore() {
  useStorage(() => (steps = JSON.parse(localStorage.getItem(storageKey)) ?? []));
  decisions = new Map(steps.flat());
  moveTo(cards.find((card) => !decisions.has(card.number))?.number ?? 0);
}

function useStorage(action) {
  try {
    action();
  } catch {
    find("#warning").hidden = false;
  }
}

function listConfirmed() {
  return cards.filter((card) => decisions.get(card.number));
}

// Asking for a class

function ask() {
  if (!cards.length) return;
  find("img", dialog).src = cards[cursor].thumbnail;
  find("input").value = "";
  dialog.showModal();
  offerClasses(0);
}

// Says whether a text is a class's name, or stops within one of its words. "Orange" is more likely a class of its own
// than the start of "Orange-Juice", and so are "apple" beside "pineapple" and "1" beside "10".
function abbreviates(text, name) {
  return !text || (name.toLowerCase().startsWith(text.toLowerCase()) && /^(\p{L}|$)/u.test(name.slice(text.length)));
}

// Lists the classes that the typed text abbreviates, then that text as a new class, then other classes that hold it.
function offerClasses(place) {
  const typed = find("input").value.trim();
  const known = new Set([...content.classes, ...cards.map((card) => card.label), ...decisions.values()]);
  const matches = [...known].filter((name) => name && name.toLowerCase().includes(typed.toLowerCase()));
  matches.sort((one, other) => (other === typed) - (one === typed) || (typed ? one.length - other.length : 0));
  const likely = matches.filter((name) => abbreviates(typed, name)).slice(0, OFFERED);
  const others = matches.filter((name) => !likely.includes(name)).slice(0, OFFERED - likely.length);
  offers = [...likely, ...(typed && !known.has(typed) ? [typed] : []), ...others];
  offered = (place + offers.length) % offers.length || 0;
  const items = offers.map((name, index) => {
    const item = document.createElement("li");
    item.textContent = known.has(name) ? name : `New class: ${name}`;
    item.className = index === offered ? "selected" : "";
    item.onclick = () => answer(name);
    return item;
  });
  find("ul").replaceChildren(...items);
}

function answer(name) {
  dialog.close();
  decide(() => name ?? "");
}

// Saving

function save() {
  // An apostrophe keeps a spreadsheet from running a name as a formula, and `learn` takes it off again.
  const quote = (text) => `"${text.replace(/^(?=[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const rows = listConfirmed().map((card) => `${quote(card.path)},${quote(decisions.get(card.number))}\n`);
  // A byte of a file's name that is not UTF-8 is spelled as in the tables that the commands write.
  const spell = (row) => row.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffpath,label\n", ...rows.map(spell)], { type: "text/csv" }));
  link.download = content.savedAs;
  link.click();
}

// Buttons and keys

const actions = {
  accept: () => decide((card) => card.guess),
  acceptGroup: () => acceptGroup(cards[cursor]?.guess),
  keep: () => decide((card) => card.label),
  repeat: () => {
    const [, last] = steps.flat().findLast(([, name]) => name) ?? [];
    decide(() => last ?? "");
  },
  skip: () => decide(() => null),
  ask,
  undo,
  save,
};
const pageKeys = {
  enter: actions.accept,
  g: actions.acceptGroup,
  k: actions.keep,
  l: ask,
  r: actions.repeat,
  s: actions.skip,
  u: undo,
  arrowleft: (event) => moveTo(cursor - 1, event.shiftKey),
  arrowright: (event) => moveTo(cursor + 1, event.shiftKey),
  arrowup: (event) => moveTo(findInNextRow(-1), event.shiftKey),
  arrowdown: (event) => moveTo(findInNextRow(1), event.shiftKey),
};
const controlKeys = { s: save, z: undo };
const dialogKeys = {
  enter: () => answer(offers[offered]),
  arrowup: () => offerClasses(offered - 1),
  arrowdown: () => offerClasses(offered + 1),
};

document.onkeydown = (event) => {
  if (event.isComposing || event.altKey || (event.key === "Enter" && event.target.matches("button"))) return;
  let keys = event.ctrlKey || event.metaKey ? controlKeys : pageKeys;
  if (dialog.open) keys = dialogKeys;
  const action = keys[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action(event);
};
// A clicked button must not take the focus, or Enter would press it again.
document.onmousedown = (event) => {
  if (event.target.closest("button")) event.preventDefault();
};
for (const [id, action] of Object.entries(actions)) find(`#${id}`).onclick = action;
find("input").oninput = () => offerClasses(0);
window.onstorage = restore; // the same page in another tab

buildPage();
restore();
