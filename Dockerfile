# Any image with Python 3.14 and glibc.
ARG BASE=python:3.14-slim-trixie
# cuda or cpu.
ARG DEVICE=cuda
# yolov3, yolov3-tiny or yolov3-spp, which are downloaded and exported; or starter, which is bundled.
ARG MODEL=yolov3

FROM ${BASE} AS base
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Extracts the dependency lists, so that other edits to pyproject.toml keep the pip layers cached.
FROM base AS requirements
WORKDIR /requirements
COPY pyproject.toml constraints.txt ./
RUN python -c "import pathlib, tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
lists = {'serve': project['dependencies'], **project['optional-dependencies']}; \
[pathlib.Path(name + '.txt').write_text('\n'.join(lines)) for name, lines in lists.items()]"

FROM base AS libraries-cpu
COPY --from=requirements /requirements/constraints.txt /requirements/serve.txt /requirements/
RUN pip install -c /requirements/constraints.txt -r /requirements/serve.txt

FROM libraries-cpu AS libraries-cuda
COPY --from=requirements /requirements/cuda.txt /requirements/
RUN pip install -c /requirements/constraints.txt -r /requirements/cuda.txt
# `utility` provides NVML, which the server uses to count GPUs and read their memory usage.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The cache mount outlives this layer, so a source or dependency change downloads nothing again.
FROM libraries-cpu AS weights
ARG MODEL
ARG YOLOSERVE_WEIGHTS_URLS=
RUN --mount=type=bind,source=model,target=/source \
    --mount=type=cache,id=yoloserve-weights,target=/cache \
    PYTHONPATH=/source YOLOSERVE_CACHE=/cache \
    python -c "from yolomodel.model_zoo import download_weights; download_weights('$MODEL')" \
    && install -D -t /weights "/cache/$MODEL.weights"

# The export runs on the CPU. PyTorch stays in this stage.
FROM libraries-cpu AS exported
# An index with PyTorch's CPU build avoids downloading the default build's CUDA libraries.
ARG TORCH_INDEX=
COPY --from=requirements /requirements/train.txt /requirements/
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install -c /requirements/constraints.txt --no-deps --index-url "$TORCH_INDEX" torch; \
    fi \
    && pip install -c /requirements/constraints.txt -r /requirements/train.txt
COPY --from=weights /weights /opt/models
COPY model /source
ARG MODEL
RUN PYTHONPATH=/source YOLOSERVE_CACHE=/opt/models \
    python -c "from yolomodel.model_zoo import resolve_model_path; resolve_model_path('$MODEL')" \
    && find /opt/models -type f ! -name '*.onnx' -delete

FROM exported AS model-yolov3
FROM exported AS model-yolov3-tiny
FROM exported AS model-yolov3-spp
FROM base AS model-starter
RUN mkdir /opt/models
FROM model-${MODEL} AS model

FROM base AS wheel
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY model model
COPY service service
RUN pip wheel --build-constraint constraints.txt --no-deps --wheel-dir /wheel .

FROM libraries-${DEVICE}
COPY --from=model /opt/models /opt/models
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    pip install --no-deps /wheel/*.whl \
    && useradd --uid 10001 --no-create-home --home-dir /tmp yoloserve
ARG DEVICE
ARG MODEL
# With an explicit device, a CUDA image fails to start without a GPU instead of using the CPU.
ENV YOLOSERVE_DEVICE=${DEVICE} YOLOSERVE_MODEL=${MODEL} YOLOSERVE_CACHE=/opt/models \
    YOLOSERVE_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000
# Unlike urllib, http.client ignores the proxy environment variables.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "-c", "import http.client, os; \
connection = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('YOLOSERVE_PORT') or 8000), 4); \
connection.request('GET', '/health/ready'); \
raise SystemExit(connection.getresponse().status != 200)"]
ENTRYPOINT ["yoloserve"]
CMD ["serve"]
