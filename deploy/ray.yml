# A Ray Serve config. Start it with the commands in docs/deployment.md.
http_options:
  host: 127.0.0.1 # 0.0.0.0 opens it to the network: set YOLOSERVE_API_KEY too
  port: 8000

applications:
  - name: yoloserve
    import_path: yoloserve.ray:build
    # Any option of `yoloserve serve`, with underscores, plus `replicas` and `cpus` per replica.
    args:
      model: starter # or a list, such as [starter, chess=/models/chess.onnx]
      device: cpu # cuda gives each replica a GPU
      replicas: 2
      cpus: 1
