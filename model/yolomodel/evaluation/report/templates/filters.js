// Filtering by class and error kind, pagination, and highlighting of the box of a listed error.

const form = document.querySelector("#filters");
const pagedSections = document.querySelectorAll("[data-page-size]");

/** An element without `data-class-ids` or `data-kind` passes the corresponding filter. */
function matchesFilters({ dataset }, classId, kind) {
  const hasClass = !classId || (dataset.classIds?.split(" ").includes(classId) ?? true);
  return hasClass && (!kind || (dataset.kind ?? kind) === kind);
}

function applyFilters() {
  const { classId, kind } = Object.fromEntries(new FormData(form));
  document.body.classList.toggle("one-class", Boolean(classId));
  for (const element of document.querySelectorAll("[data-class-ids], [data-kind]")) {
    element.classList.toggle("excluded", !matchesFilters(element, classId, kind));
  }
  for (const card of document.querySelectorAll("details.item")) {
    card.classList.toggle("excluded", !card.querySelector(".error:not(.excluded)"));
  }
  for (const section of pagedSections) showItems(section, Number(section.dataset.pageSize));
}

/** Show the first `count` items that pass the filters. */
function showItems(section, count) {
  const totalCount = section.querySelectorAll(".item").length;
  const items = section.querySelectorAll(".item:not(.excluded)");
  items.forEach((item, index) => (item.hidden = index >= count));
  section.querySelector("button").hidden = items.length <= count;
  section.querySelector("output").value =
    items.length === totalCount ? totalCount : `${items.length} of ${totalCount}`;
}

function showMoreItems({ target }) {
  const section = target.closest("section");
  const firstHidden = section.querySelector(".item[hidden]:not(.excluded)");
  showItems(section, 2 * section.querySelectorAll(".item:not([hidden], .excluded)").length);
  (firstHidden.querySelector("summary") ?? firstHidden).focus();
}

function highlightBox({ target }) {
  document.querySelector(".highlighted")?.classList.remove("highlighted");
  const entry = target.closest("details li");
  if (entry) {
    const index = [...entry.parentElement.children].indexOf(entry);
    entry.closest("details").querySelectorAll(".error")[index]?.classList.add("highlighted");
  }
}

function closeCard({ key, target }) {
  const card = target.closest("details[open]");
  if (key === "Escape" && card) {
    card.open = false;
    card.querySelector("summary").focus();
  }
}

function revealCard({ target }) {
  if (target.open) target.scrollIntoView({ block: "nearest" });
}

form.addEventListener("change", applyFilters);
for (const section of pagedSections) {
  section.querySelector("button").addEventListener("click", showMoreItems);
}
document.addEventListener("focusin", highlightBox);
document.addEventListener("pointerover", highlightBox);
document.addEventListener("keydown", closeCard);
document.addEventListener("toggle", revealCard, { capture: true });
applyFilters();
