# The base services of docker-compose.yml. DEVICE selects one of the first two, which extends
# `mounted-model` if MODEL_DIR is set, else `model`.

services:
  cuda:
    extends:
      service: ${MODEL_DIR:+mounted-}model
    build:
      args:
        DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  cpu:
    extends:
      service: ${MODEL_DIR:+mounted-}model
    build:
      args:
        DEVICE: cpu

  model:
    image: yoloserve:${MODEL:-yolov3}-${DEVICE:-cuda}
    build:
      context: .
      args:
        MODEL: ${MODEL:-yolov3}
        BASE:
        TORCH_INDEX:
        YOLOSERVE_WEIGHTS_URLS:

  mounted-model:
    image: yoloserve:starter-${DEVICE:-cuda}
    build:
      context: .
      args:
        MODEL: starter
        BASE:
    environment:
      # Without MODEL_FILE: the directory's model.onnx if it has one, else all of its .onnx files.
      YOLOSERVE_MODEL: ${YOLOSERVE_MODEL:-/models/${MODEL_FILE:-}}
    volumes:
      # A bind mount of the file itself would keep the old inode after the file is replaced.
      - type: bind
        source: ${MODEL_DIR:-.}
        target: /models
        read_only: true
        bind:
          create_host_path: false
