// File names and reports are only ever set as text, never as HTML.
const byId = (id) => document.getElementById(id);
const fromTemplate = (name) => byId(`${name}-template`).content.firstElementChild.cloneNode(true);

let files = [];
let pending = new AbortController();
let edited = false;

async function post(route, fields, signal) {
  const body = new FormData();
  for (const [name, value] of fields) body.append(name, value);
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const answer = await fetch(route, { method: "POST", body, headers, signal }).catch(() => {
    throw new Error("The files could not be sent. Check that they are not folders, and that the server is running.");
  });
  if (answer.ok) return answer;
  if (answer.status === 401) {
    byId("key-label").hidden = false;
    byId("key").focus();
    throw new Error("This server needs its API key. Enter it, then press Enter.");
  }
  const refusal = await answer.json().catch(() => ({}));
  throw new Error(refusal.detail ?? "The server is busy or restarting. Try again in a moment.");
}

async function draft(chosen) {
  if (!chosen.length || (edited && !confirm("Discard your edits to this report?"))) return;
  // A late answer must never appear beside another study's images.
  pending.abort();
  pending = new AbortController();
  const { signal } = pending;
  files = chosen;
  clear();
  byId("status").textContent = "Drafting…";
  try {
    const fields = files.map((file) => ["images", file]);
    if (byId("count").value) fields.push(["candidates", byId("count").value]);
    const report = await (await post("v1/reports", fields, signal)).json();
    const previews = await Promise.all(
      files.map(async (file) => (await post("v1/previews", [["image", file]], signal)).blob()),
    );
    if (signal.aborted) return;
    showImages(report, previews);
    showReport(report);
    byId("status").textContent = "The draft is ready. Check it against the images.";
  } catch (error) {
    if (signal.aborted) return;
    byId("status").textContent = "";
    byId("error").textContent = error.message;
  }
}

function clear() {
  edited = false;
  byId("again").disabled = false;
  byId("result").hidden = byId("regions-section").hidden = true;
  for (const image of document.images) URL.revokeObjectURL(image.src);
  for (const id of ["images", "regions", "error", "copied"]) byId(id).replaceChildren();
}

function showImages(report, previews) {
  const figures = previews.map((preview, index) => {
    const figure = fromTemplate("image");
    Object.assign(figure.querySelector("img"), { src: URL.createObjectURL(preview), alt: `${report.views[index]} view` });
    figure.querySelector("figcaption").textContent = `${report.views[index]}: ${files[index].name}`;
    return figure;
  });
  for (const region of report.regions) {
    const [left, top, right, bottom] = region.box.map((edge) => 100 * edge);
    const box = figures[region.image].querySelector(".boxes").appendChild(document.createElement("div"));
    box.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    const name = byId("regions").appendChild(document.createElement("button"));
    Object.assign(name, { textContent: region.name, ariaPressed: "false" });
    name.onclick = () => (name.ariaPressed = String(box.classList.toggle("marked")));
  }
  byId("images").replaceChildren(...figures);
  byId("regions-section").hidden = !report.regions.length;
}

function showReport(report) {
  fill(report);
  const notAssessed = report.not_assessed.join(", ");
  byId("not-assessed").textContent = notAssessed && `NOT ASSESSED: ${notAssessed}`;
  byId("model").textContent = `Written by ${report.model}; chosen by the ${report.selector} selector.`;
  byId("tags").replaceChildren(...report.tags.toSorted((a, b) => b.probability - a.probability).map(tagRow));
  const items = report.candidates.map((candidate, index) => candidateItem(candidate, index === report.selected));
  byId("candidates").replaceChildren(...items);
  byId("result").hidden = false;
}

function tagRow(tag) {
  const row = fromTemplate("tag");
  row.querySelector("th").textContent = tag.name;
  Object.assign(row.querySelector("meter"), { value: tag.probability, ariaLabel: tag.name });
  row.querySelector(".percent").textContent = `${Math.round(100 * tag.probability)}%`;
  row.querySelector(".verdict").textContent = tag.present ? "found" : "";
  return row;
}

function candidateItem(candidate, isChosen) {
  const item = fromTemplate("candidate");
  item.classList.toggle("chosen", isChosen);
  item.querySelector(".text").textContent = asText(candidate);
  item.querySelector(".hint").textContent = `${isChosen ? "Chosen. " : ""}${candidate.reason}`;
  item.querySelector("button").onclick = () => {
    if (edited && !confirm("Replace your edits with this candidate?")) return;
    fill(candidate);
    byId("findings").focus();
  };
  return item;
}

function fill({ findings, impression }) {
  byId("findings").value = findings;
  byId("impression").value = impression;
  edited = false;
}

const asText = ({ findings, impression }) => `FINDINGS: ${findings}\nIMPRESSION: ${impression}`;

byId("copy").onclick = async () => {
  const sections = asText({ findings: byId("findings").value, impression: byId("impression").value });
  const text = `${sections}\n${byId("not-assessed").textContent}`.trimEnd();
  try {
    await navigator.clipboard.writeText(`${text}\n\n${byId("notice").textContent}`);
    byId("copied").textContent = "Copied.";
    edited = false;
  } catch {
    byId("copied").textContent = "The browser allows this only over HTTPS or on localhost. Copy the text by hand.";
  }
};
byId("files").onchange = ({ target }) => {
  draft([...target.files]);
  target.value = ""; // Or choosing the same files again would do nothing.
};
byId("study").onsubmit = (event) => {
  event.preventDefault();
  draft(files);
};
byId("show-regions").onchange = ({ target }) => byId("images").classList.toggle("only-marked", !target.checked);
byId("findings").oninput = byId("impression").oninput = () => {
  edited = true;
  byId("copied").textContent = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  draft([...event.dataTransfer.files]);
};
