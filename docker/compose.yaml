# Trains the demo model, then serves it with TF Serving.
#   docker compose -f docker/compose.yaml up                           # ports 8500 and 8501
#   docker compose -f docker/compose.yaml --profile gpu up serve-gpu   # ports 8510 and 8511
name: tfctr

x-gpu: &gpu
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

x-train-demo: &train-demo [tfctr-train, --demo, --force, --out, /models/ctr]

services:
  train:
    build:
      context: ..
      dockerfile: docker/train.Dockerfile
    command: *train-demo
    volumes: ["models:/models"]

  serve:
    build:
      context: ..
      dockerfile: docker/serve.Dockerfile
      args:
        TAG: ${TF_SERVING_TAG:-2.22.0}
    depends_on:
      train:
        condition: service_completed_successfully
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    # Without nocopy, the image's root-owned /models is copied onto the empty volume.
    volumes: ["models:/models:ro,nocopy"]

  train-gpu:
    <<: *gpu
    build:
      context: ..
      dockerfile: docker/train.Dockerfile
      args:
        PACKAGE: .[gpu]
    command: *train-demo
    volumes: ["gpu-models:/models"]

  serve-gpu:
    <<: *gpu
    build:
      context: ..
      dockerfile: docker/serve.Dockerfile
      args:
        TAG: ${TF_SERVING_TAG:-2.22.0}-gpu
    depends_on:
      train-gpu:
        condition: service_completed_successfully
    ports: ["127.0.0.1:8510:8500", "127.0.0.1:8511:8501"]
    volumes: ["gpu-models:/models:ro,nocopy"]

volumes:
  models:
  gpu-models:
