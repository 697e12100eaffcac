"use strict";
// Labels the picks of `nudg monitor`. Users' names reach the page only as text nodes and attributes.
const { classes, picks, given } = JSON.parse(document.getElementById("task").textContent);
const [search, choices, large, status, about] = ["search", "choices", "large", "status", "about"].map(
  (id) => document.getElementById(id),
);
const figures = [...document.querySelectorAll("#picks figure")];
const CANNOT_TELL = "";
const MOST_CHOICES = 9;

// A browser may forbid storage, and the page then works without it.
const attempt = (action) => { try { return action(); } catch { return null; } };
const labels = picks.map((pick) => attempt(() => localStorage.getItem(pick.key)));
const examples = new Map(classes.map((each) => [each.name, each.examples]));
let current = Math.max(0, labels.indexOf(null));
let offered = [];
let marked = -1;

const folded = (name) => name.normalize("NFC").toLowerCase().replace(/[\s_]+/g, " ").trim();
const allNames = () => [...new Set([...examples.keys(), ...labels.filter(Boolean)])];
// Where a class begins with a digit, digits must type its name.
const hasNumberKeys = () => !allNames().some((name) => /^\d/.test(name));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The likeliest classes and then the others; or those that match, the exact one first, and then a new one.
function offers(typed) {
  const wanted = folded(typed);
  const names = [...new Set([...picks[current].top.map(([name]) => name), ...allNames()])];
  const rank = (name) => (folded(name) === wanted ? 0 : folded(name).startsWith(wanted) ? 1 : 2);
  const found = names.filter((name) => folded(name).includes(wanted)).sort((a, b) => rank(a) - rank(b));
  const isNew = wanted && !found.some((name) => rank(name) === 0);
  return [...found.slice(0, MOST_CHOICES).map((name) => ({ name })), ...(isNew ? [{ name: typed.trim(), isNew }] : [])];
}

function showChoices() {
  const confidences = new Map(picks[current].top);
  const isNumbered = !search.value && hasNumberKeys();
  choices.replaceChildren(...offered.map(({ name, isNew }, place) => {
    const confidence = confidences.has(name) ? `${Math.round(100 * confidences.get(name))}%` : "";
    const choice = element(
      "li",
      { id: `choice-${place}`, onclick: () => give(name) },
      isNumbered ? element("kbd", {}, String(place + 1)) : "",
      element("span", {}, isNew ? "New class: " : "", element("b", {}, name), ` ${confidence}`),
      ...(examples.get(name) ?? []).filter(Boolean).map((src) => element("img", { src, alt: `An example of ${name}` })),
    );
    choice.setAttribute("role", "option");
    choice.setAttribute("aria-selected", place === marked);
    return choice;
  }));
  search.setAttribute("aria-activedescendant", marked < 0 ? "" : `choice-${marked}`);
}

function filter() {
  offered = offers(search.value);
  // Nothing is marked until the user asks, so that Enter alone never confirms the model's own answer.
  marked = search.value.trim() && !offered[0].isNew ? 0 : -1;
  showChoices();
}

const described = (label) => (label === null ? "no label yet" : label === CANNOT_TELL ? "cannot tell" : label);

function show(place) {
  current = (place + picks.length) % picks.length;
  const picture = figures[current].querySelector("img");
  large.replaceChildren(picture ? picture.cloneNode() : "");
  about.replaceChildren(`${current + 1} of ${picks.length}: `, element("b", {}, described(labels[current])), ` (${picks[current].path})`);
  figures.forEach((figure, at) => {
    figure.className = `${labels[at] === null ? "" : "done"} ${at === current ? "current" : ""}`;
    figure.querySelector("b").textContent = described(labels[at]);
  });
  const left = labels.filter((label) => label === null).length;
  status.textContent = left ? `${left} to go.` : "All are done. Save them.";
  search.value = "";
  filter();
  search.focus({ preventScroll: true });
}

function goTo(place) {
  show(place);
  document.getElementById("labelling").scrollIntoView({ block: "nearest" });
}

function give(label) {
  labels[current] = label;
  attempt(() => localStorage.setItem(picks[current].key, label));
  const next = [labels.indexOf(null, current), labels.indexOf(null)].find((place) => place >= 0);
  goTo(next ?? current);
}

// As `spreadsheet` in base/escaping.py. The column `suggested` tells the reader to take the apostrophes off.
function cell(text) {
  const isFormula = /^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?$/.test(text);
  return `"${((isFormula ? "'" : "") + text).replaceAll('"', '""')}"`;
}

function save() {
  const own = picks.map((pick, place) => [pick.path, labels[place], pick.top[0][0], ""]).filter(([, label]) => label !== null);
  const header = ["path", "label", "suggested", ...(given.some((row) => row[3]) ? ["subject"] : [])];
  const rows = [...given, ...own].map((row) => row.slice(0, header.length).map(cell).join(","));
  // Without the byte order mark, Excel garbles accents.
  const table = new Blob(["\ufeff", [header.join(","), ...rows, ""].join("\r\n")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(table), download: "labels.csv" }).click();
}

function move(step) {
  marked = Math.min(offered.length - 1, Math.max(0, marked + step));
  showChoices();
}

function actionFor({ key, ctrlKey, metaKey, altKey, isComposing }) {
  if (ctrlKey || metaKey || altKey || isComposing) return null;
  if (key === "ArrowDown" || key === "ArrowUp") return () => move(key === "ArrowDown" ? 1 : -1);
  if (key === "Enter") return () => (marked < 0 ? search.value.trim() && move(1) : give(offered[marked].name));
  if (key === "Escape") return () => show(current);
  if (search.value) return null;
  if (key === "ArrowRight" || key === "ArrowLeft") return () => goTo(current + (key === "ArrowRight" ? 1 : -1));
  if (key === "?") return () => give(CANNOT_TELL);
  return /^[1-9]$/.test(key) && hasNumberKeys() && offered[key - 1] ? () => give(offered[key - 1].name) : null;
}

search.addEventListener("input", filter);
document.addEventListener("keydown", (event) => {
  const isSave = event.key === "s" && (event.ctrlKey || event.metaKey);
  const action = isSave ? save : event.target === search ? actionFor(event) : null;
  if (action) {
    event.preventDefault();
    action();
  }
});
document.getElementById("cannot-tell").onclick = () => give(CANNOT_TELL);
document.getElementById("save").onclick = save;
figures.forEach((figure, place) => {
  figure.onclick = () => goTo(place);
});
document.getElementById("labelling").hidden = false;
show(current);
