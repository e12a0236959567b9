// Tagging and relabelling in the galleries. Each example's changes are one entry in the browser's storage, so that two
// open copies of the page cannot overwrite each other's work.
const bar = document.querySelector("footer");
const [form, field, status] = ["form", "input", ".status"].map((name) => bar.querySelector(name));
const cards = [...document.querySelectorAll(".card")];
const HELP = matchMedia("(hover: none)").matches ? "" : `Arrow keys move${document.querySelector("audio") ? ", and space plays" : ""}.`;
const reviews = new Map();
let chosen = null;
let quickTags = [];
let warning = "";

const keyOf = ({ key }) => `${facts.key}#${key}`;
const targetOf = (element) => facts.targets[element.closest("article").dataset.target];
const isEmpty = (review) => !review.drop && !review.tags.length && !Object.keys(review.labels).length;
const element = (name, ...children) => {
  const made = document.createElement(name);
  made.append(...children);
  return made;
};

function reviewOf(card) {
  const example = facts.examples[card.dataset.row];
  return reviews.get(keyOf(example)) ?? { ...example, labels: {}, tags: [], drop: false };
}

function newLabel(card) {
  const [{ labels }, { name }] = [reviewOf(card), targetOf(card)];
  return Object.hasOwn(labels, name) && labels[name] !== card.dataset.label ? labels[name] : null;
}

function tagsOf(card) {
  return [...new Set([...reviewOf(card).tags, ...(newLabel(card) === null ? [] : [facts.wrongLabel])])];
}

function withStorage(work) {
  try {
    work(localStorage);
  } catch {
    warning = "This browser does not keep your changes. Download them before you leave.";
  }
}

function load() {
  reviews.clear();
  for (const review of facts.earlier) {
    const before = reviews.get(keyOf(review)) ?? review;
    reviews.set(keyOf(review), {
      ...review,
      labels: { ...before.labels, ...review.labels },
      tags: [...new Set([...before.tags, ...review.tags])],
      drop: before.drop || review.drop,
    });
  }
  withStorage((storage) => {
    for (const key of Object.keys(storage)) {
      if (!key.startsWith(`${facts.key}#`)) continue;
      const review = JSON.parse(storage.getItem(key));
      // A change that went into a file has come back with a later run, perhaps edited on the way.
      const isBack = reviews.has(key) || facts.earlier.some((each) => each.id === review.id && each.start === review.start);
      if (!(review.downloaded && review.edition !== facts.edition && isBack)) reviews.set(key, review);
    }
    quickTags = JSON.parse(storage.getItem(`${facts.key}tags`)) ?? [];
  });
  show();
}

function change(changes) {
  const review = { ...reviewOf(chosen), ...changes, downloaded: false };
  reviews.set(keyOf(review), review);
  withStorage((storage) => storage.setItem(keyOf(review), JSON.stringify(review)));
  show();
}

function show(message = HELP) {
  const given = [...reviews.values()].filter((review) => !isEmpty(review));
  // A tag keeps its number for as long as it is in use.
  const inUse = new Set(given.flatMap((review) => review.tags));
  quickTags = [...new Set([...quickTags, ...inUse])].filter((tag, at) => at < 9 || inUse.has(tag));
  for (const card of cards) {
    const review = reviewOf(card);
    const changes = [newLabel(card) === null ? "" : `now ${newLabel(card)}`, review.drop ? "left out" : ""];
    const marks = changes.filter(Boolean).map((text) => Object.assign(element("span", text), { className: "changed" }));
    card.querySelector(".marks").replaceChildren(...marks, ...review.tags.map((tag) => element("span", tag)));
    card.classList.toggle("dropped", review.drop);
  }
  const tagged = (tag) => given.filter((review) => review.tags.includes(tag)).length;
  bar.querySelector(".quick").replaceChildren(
    ...quickTags.slice(0, 9).map((tag, at) => {
      const button = element("button", element("kbd", at + 1), ` ${tag} `, element("small", tagged(tag)));
      button.dataset.key = at + 1;
      return button;
    }),
  );
  bar.querySelector(".download span").textContent = `(${given.length})`;
  bar.hidden = !chosen && !given.length;
  status.textContent = warning || message;
  document.querySelectorAll(".tallies").forEach(tally);
}

function tally(body) {
  const target = targetOf(body);
  const totals = new Map();
  for (const card of body.closest("section").querySelectorAll(".card")) {
    for (const tag of tagsOf(card)) {
      const [count, loss] = totals.get(tag) ?? [0, 0];
      totals.set(tag, [count + 1, loss + Number(card.dataset.loss)]);
    }
  }
  const rows = [...totals].sort((first, second) => second[1][1] - first[1][1]).map(([tag, [count, loss]]) => {
    const button = element("button", tag);
    button.dataset.tag = tag;
    const left = Math.max(target.error * (1 - loss / target.whole), 0);
    const cells = [count, percent(loss / target.whole), target.kind === "number" ? Number(left.toPrecision(3)) : percent(left)];
    return element("tr", element("th", button, " ", element("small", "your tag")), ...cells.map((cell) => element("td", cell)));
  });
  body.replaceChildren(...rows);
}

function filter(button) {
  const section = button.closest("section");
  const { filter: theme, tag } = button.dataset;
  const isOn = button.getAttribute("aria-pressed") !== "true";
  for (const other of section.querySelectorAll(".themes button")) other.setAttribute("aria-pressed", isOn && other === button);
  for (const card of section.querySelectorAll(".card")) {
    card.hidden = isOn && !(theme ? card.dataset.filters.split(" ").includes(theme) : tagsOf(card).includes(tag));
  }
}

function choose(card) {
  if (!card) return;
  chosen?.classList.remove("chosen");
  chosen = card;
  card.classList.add("chosen");
  form.hidden = true;
  show();
}

function move(across, down) {
  const visible = cards.filter((card) => !card.hidden);
  const here = chosen.getBoundingClientRect();
  const gap = (card) => {
    const there = card.getBoundingClientRect();
    const ahead = (there.top - here.top) * down;
    return ahead > 1 ? ahead * 1000 + Math.abs(there.left - here.left) : Infinity;
  };
  const next = down ? visible.reduce((best, card) => (gap(card) < gap(best) ? card : best), chosen) : visible[visible.indexOf(chosen) + across];
  next?.focus();
}

function ask(question, choices, use) {
  form.hidden = false;
  form.querySelector("span").textContent = question;
  form.querySelector("datalist").replaceChildren(...choices.map((choice) => new Option(choice)));
  form.onsubmit = (event) => {
    event.preventDefault();
    const complaint = field.value.trim() && use(field.value.trim());
    if (complaint) return show(complaint);
    form.hidden = true;
    chosen.focus();
  };
  field.value = "";
  field.focus();
}

function toggleTags(text) {
  const tags = new Set(reviewOf(chosen).tags);
  for (const tag of text.split(";").map((part) => part.trim()).filter(Boolean)) tags.delete(tag) || tags.add(tag);
  change({ tags: [...tags] });
  withStorage((storage) => storage.setItem(`${facts.key}tags`, JSON.stringify(quickTags)));
}

function relabel(label) {
  const { name, kind, classes } = targetOf(chosen);
  const parts = kind === "labels" && !classes.includes(label) ? label.split(";").map((part) => part.trim()) : [label];
  if (kind === "number" && !Number.isFinite(Number(label))) return `${label} is not a number.`;
  if (kind !== "number" && label !== "[]" && !parts.every((part) => classes.includes(part))) return `There is no class ${label}.`;
  change({ labels: { ...reviewOf(chosen).labels, [name]: label } });
}

// As transferkit writes and reads tables: what a spreadsheet would run as a formula gets an apostrophe.
const FORMULA = /^'*(?:\s*[=@].|[\t\r]|\s*[+-](?!(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$).)/s;

function download() {
  const given = [...reviews.values()].filter((review) => !isEmpty(review));
  const names = facts.targets.map((target) => target.name);
  const times = given.some((review) => review.start !== null);
  const rows = [
    [facts.heading, ...(times ? ["start"] : []), ...(names.length > 1 ? names : ["label"]), "your_tags", "drop"],
    ...given.map(({ id, start, labels, tags, drop }) => [
      id,
      ...(times ? [start ?? ""] : []),
      ...names.map((name) => (Object.hasOwn(labels, name) ? labels[name] : "")),
      tags.join(";"),
      drop ? "yes" : "",
    ]),
  ];
  if (!names.includes("tags") || names.length === 1) rows[0].splice(-2, 1, "tags");
  const cell = (value) => `"${(FORMULA.test(value) ? `'${value}` : String(value)).replaceAll('"', '""')}"`;
  const file = new Blob(["\ufeff", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
  withStorage((storage) => {
    for (const review of given.filter((each) => storage.getItem(keyOf(each)) && each.downloaded === false)) {
      storage.setItem(keyOf(review), JSON.stringify({ ...review, downloaded: true, edition: facts.edition }));
    }
  });
  show("Give the file to fit as --corrections, or to errors, suggest and report as --tags.");
}

const ACTIONS = {
  t: () => ask("Tag", quickTags, toggleTags),
  l: () => ask("The right label", targetOf(chosen).classes, relabel),
  a: () => "predicted" in chosen.dataset && relabel(chosen.dataset.predicted),
  x: () => change({ drop: !reviewOf(chosen).drop }),
  u: () => change({ labels: {}, tags: [], drop: false }),
  " ": () => chosen.querySelectorAll("audio").forEach((clip) => (clip.paused ? clip.play() : clip.pause())),
  arrowleft: () => move(-1, 0),
  arrowright: () => move(1, 0),
  arrowup: () => move(0, -1),
  arrowdown: () => move(0, 1),
};

function act(key) {
  if (key === "d") download();
  else if (chosen && Object.hasOwn(ACTIONS, key)) ACTIONS[key]();
  else if (chosen && /^[1-9]$/.test(key) && quickTags[key - 1]) toggleTags(quickTags[key - 1]);
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !form.hidden) chosen.focus();
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  if (isPlain && event.target.matches(".card") && act(event.key.toLowerCase())) event.preventDefault();
});
document.addEventListener("focusin", (event) => choose(event.target.closest(".card")));
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.closest(".themes")) filter(button);
  if (button?.dataset.key) {
    chosen?.focus({ preventScroll: true });
    if (!act(button.dataset.key)) show("Choose an example first.");
  }
});
// A clip's own controls would swallow the keys.
for (const name of ["play", "pause"]) {
  document.addEventListener(name, (event) => event.target.matches(":focus") && event.target.closest(".card").focus(), true);
}
window.addEventListener("storage", load);
load();
