# The tfctr commands. Build from the repository root:
#   docker build -f docker/train.Dockerfile -t tfctr .
#   docker build -f docker/train.Dockerfile -t tfctr:gpu --build-arg 'PACKAGE=.[gpu]' .
# The gpu extra brings CUDA's libraries as wheels, so the host needs only NVIDIA's driver.
FROM python:3.14-slim-bookworm

ARG PACKAGE=.
# No newer than the server in serve.Dockerfile.
ARG TENSORFLOW=2.22

WORKDIR /src
COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY tfctr tfctr
# PACKAGE is this folder, whose setup.cfg bounds the versions.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "${PACKAGE}" "tensorflow==${TENSORFLOW}.*" \
    && useradd --create-home --uid 1000 tfctr \
    && install -d -o tfctr -g tfctr /models
# TensorFlow doesn't find this one of CUDA's wheels by itself, and would train on the CPU.
ENV LD_LIBRARY_PATH=/usr/local/lib/python3.14/site-packages/nvidia/cusolver/lib

USER 1000:1000
WORKDIR /home/tfctr
CMD ["tfctr-train", "--help"]
