# TF Serving with this project's configuration. Build from the repository root:
#   docker build -f docker/serve.Dockerfile -t tfctr-serving .
#   docker build -f docker/serve.Dockerfile -t tfctr-serving:gpu --build-arg TAG=2.22.0-gpu .
# The server must be at least as new as the TensorFlow that exported the model.
ARG TAG=2.22.0
FROM tensorflow/serving:${TAG}

COPY serving/*.config /config/
COPY docker/healthcheck.sh /usr/local/bin/healthcheck.sh

# TF32, the default on recent GPUs, would move scores by about 1e-4.
ENV MODEL_NAME=ctr NVIDIA_TF32_OVERRIDE=0 TF_FORCE_GPU_ALLOW_GROWTH=true
USER 1000:1000
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s \
    CMD ["bash", "/usr/local/bin/healthcheck.sh"]
# The base image's entrypoint opens ports 8500 and 8501, and appends these arguments.
CMD ["--model_config_file=/config/models.config", \
     "--model_config_file_poll_wait_seconds=10", \
     "--monitoring_config_file=/config/monitoring.config"]
