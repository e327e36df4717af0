# Each target sets up what it needs in .venv.
#   make serve [MODEL=name or file] [ARGS="--port 9000"]

VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
INSTALL := $(PIP) -c constraints.txt

GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda)
# A published model is exported on its first use, which requires PyTorch.
EXPORTER := $(if $(filter yolov3 yolov3-tiny yolov3-spp,$(MODEL) $(YOLOSERVE_MODEL)),train)

.PHONY: serve test lint benchmark verify-gpu python

serve: $(addprefix $(VENV)/.has-,base $(GPU) $(EXPORTER))
	$(BIN)/yoloserve serve $(if $(MODEL),"$(MODEL)") $(ARGS)

test: $(addprefix $(VENV)/.has-,dev $(GPU) trackers) $(VENV)/opencv4
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(addprefix $(VENV)/.has-,bench $(GPU))
	$(BIN)/python -m benchmarks.peers $(ARGS)

verify-gpu: $(addprefix $(VENV)/.has-,bench $(GPU))
	$(BIN)/python -m benchmarks.verify_gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

python: $(BIN)/python
	@$< -V | grep -qF "Python $(VERSION)." || \
		{ echo "$(VENV) has $$($< -V), not $(VERSION): delete it, and run this again" >&2; exit 1; }

# An oracle for the tests: OpenCV 5 has no Darknet reader.
$(VENV)/opencv4: | python
	$(PIP) --no-deps --target $@ opencv-python-headless==4.14.0.94

# For the counting example. Its dependency opencv-python would overwrite the headless build.
$(VENV)/.has-trackers: | $(VENV)/.has-dev
	$(INSTALL) --no-deps trackers
	@touch $@

$(VENV)/.has-base: pyproject.toml constraints.txt | python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | python
	$(INSTALL) -e ".[$*]"
	@touch $@
