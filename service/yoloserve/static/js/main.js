// Holds the page's state, and repeats the requests whenever that state changes.

import * as api from "./api.js";
import { showScaleOptions } from "./cells.js";
import { showCommands } from "./curl.js";
import { showDetections } from "./detections.js";
import { $ } from "./dom.js";
import { onBoxDrawn, resetCursor } from "./drawing.js";
import { showModelOptions, showModelSummary } from "./models.js";
import { clearError } from "./notice.js";
import { getQuery, onQueryChange, setModelDefaults } from "./query.js";
import { RequestSequence } from "./requests.js";
import { copyToMemory, onFileSelected } from "./upload.js";
import { getSelectedClass, showClassOptions, showDrawnBox, showVerdict } from "./verdict.js";
import { setStale, showImage, showTiles } from "./viewer.js";

const modelRequests = new RequestSequence();
const imageRequests = new RequestSequence($("viewer"));
const detectRequests = new RequestSequence($("detections"));
const diagnoseRequests = new RequestSequence($("verdict"));

let image = null;
let drawnBox = null;
let scales = [];

const getGroundTruth = () => drawnBox && { box: drawnBox, label: getSelectedClass() };
const updateCommands = () => showCommands(image, getQuery(), getGroundTruth());

/** Replaces the image. The previous one remains until the new one has loaded completely. */
function openImage(loadFile, source) {
  clearError();
  imageRequests.run(
    async (signal) => {
      const file = await loadFile(signal);
      const results = await fetchResults(file, signal);
      return { file, results, jpeg: await api.fetchUprightImage(file, results.query, signal) };
    },
    ({ file, results, jpeg }) => {
      image = { file, source, jpeg, size: results.size };
      detectRequests.abort();
      showImage(image);
      resetCursor(image.size);
      setDrawnBox(null);
      showResults(results);
      if (results.query !== getQuery()) refreshResults();
    },
  );
}

/** The model's description is fetched each time, because the server may have reloaded the model. */
async function fetchResults(file, signal) {
  const query = getQuery();
  const detections = await api.detectObjects(file, query, signal);
  const size = [detections.width, detections.height];
  const [{ model, models }, layout] = await Promise.all([
    api.fetchModels(query, signal),
    api.fetchLayout(size, query, signal),
  ]);
  return { query, detections, size, model, models, layout };
}

function showResults({ detections, size, model, models, layout }) {
  scales = layout.scales;
  setStale(false);
  showModel({ model, models });
  showScaleOptions(size, layout);
  showTiles(layout.tiles);
  showDetections(detections);
  refreshVerdict();
}

function showModel({ model, models }) {
  showModelOptions(models);
  showModelSummary(model);
  setModelDefaults(model);
  showClassOptions(model.classes);
  updateCommands();
}

function refreshModel() {
  modelRequests.run((signal) => api.fetchModels(getQuery(), signal), showModel, updateCommands);
}

function refreshResults() {
  clearError();
  updateCommands();
  diagnoseRequests.abort();
  if (!image) return refreshModel();
  detectRequests.run(
    (signal) => fetchResults(image.file, signal),
    showResults,
    () => setStale(true),
  );
}

function refreshVerdict() {
  updateCommands();
  if (!drawnBox) return diagnoseRequests.abort();
  diagnoseRequests.run(
    (signal) => api.diagnoseBox(image.file, getGroundTruth(), getQuery(), signal),
    (diagnosis) => showVerdict(diagnosis, scales),
    () => showDrawnBox(drawnBox),
  );
}

function setDrawnBox(box) {
  drawnBox = box;
  clearError();
  showDrawnBox(box);
  refreshVerdict();
}

onFileSelected((file, source) => openImage(() => copyToMemory(file), source));
onBoxDrawn(setDrawnBox);
onQueryChange(refreshResults);
$("sample").onclick = () => openImage(api.fetchSample, "sample");
$("label").onchange = refreshVerdict;
$("refresh").onclick = refreshResults;
$("clear").onclick = () => {
  setDrawnBox(null);
  $("draw").focus();
};

showClassOptions([]);
updateCommands();
// Unlike /model, /health requires no key.
modelRequests.run(api.fetchHealth, (health) => {
  showModelSummary({ ...health, name: health.model });
  refreshModel();
});
