# syntax=docker/dockerfile:1
# Every image of Modelyard, each a target. From the checkout's top:
#
#   docker build -f astro/images/Dockerfile --target gateway -t "$REGISTRY/modelyard-gateway:$TAG" .
#
# The GPU bases must hold the torch that constraints.txt pins, or pip replaces it.
ARG CUDA_BASE=pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
ARG ROCM_BASE=rocm/pytorch:rocm10.0_ubuntu24.04_py3.13_pytorch_release_2.13.0
ARG PYTHON_BASE=python:3.12-slim
ARG AIRFLOW_BASE=apache/airflow:slim-3.3.2-python3.12

FROM ${PYTHON_BASE} AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source \
    && cp /source/constraints.txt /dist \
    && for extra in quantizer engine gateway-core benchmarks-core airflow; do \
         printf '%s[%s]\n-c constraints.txt\n' /dist/*.whl "$extra" > "/dist/$extra.txt"; \
       done

# transformers needs timm to define Gemma 3n's tower, and timm the torchvision that these two bases have.
FROM ${CUDA_BASE} AS quantizer-cuda
RUN --mount=from=wheel,source=/dist,target=/dist \
    python -m pip install --no-cache-dir --break-system-packages -r /dist/quantizer.txt timm
# The user and the home that Modelyard's pods run with.
USER 2000:0
ENV HOME=/tmp USER=modelyard
RUN python -c "import quantizer.cli, torch; assert torch.version.cuda"
ENTRYPOINT ["python", "-m", "quantizer"]

FROM ${ROCM_BASE} AS quantizer-rocm
RUN --mount=from=wheel,source=/dist,target=/dist \
    python -m pip install --no-cache-dir --break-system-packages -r /dist/quantizer.txt timm
USER 2000:0
ENV HOME=/tmp USER=modelyard
RUN python -c "import quantizer.cli, torch; assert torch.version.hip"
ENTRYPOINT ["python", "-m", "quantizer"]

# Serves on pools without GPUs, and quantizes for them.
FROM ${PYTHON_BASE} AS engine
# PyPI's torch brings several GB of CUDA along. This index, or a mirror of it, has the CPU build.
ARG PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu
RUN --mount=from=wheel,source=/dist,target=/dist --mount=type=cache,target=/var/cache/pip \
    pip install --cache-dir /var/cache/pip -r /dist/engine.txt
USER 2000:0
ENV HOME=/tmp USER=modelyard
ENTRYPOINT ["python", "-m", "modelyard.engine"]

# Also runs the profile pods, and the sidecars of shared services and steps.
FROM ${PYTHON_BASE} AS gateway
RUN --mount=from=wheel,source=/dist,target=/dist --mount=type=cache,target=/var/cache/pip \
    pip install --cache-dir /var/cache/pip -r /dist/gateway-core.txt
USER 2000:0
ENV HOME=/tmp USER=modelyard
ENTRYPOINT ["modelyard"]
CMD ["gateway", "--host", "0.0.0.0"]

# Needed only for `evaluation.tasks`.
FROM ${PYTHON_BASE} AS benchmarks
RUN --mount=from=wheel,source=/dist,target=/dist --mount=type=cache,target=/var/cache/pip \
    pip install --cache-dir /var/cache/pip -r /dist/benchmarks-core.txt
USER 2000:0
ENV HOME=/tmp USER=modelyard
ENTRYPOINT ["python", "-m", "modelyard.harness"]

# For the Helm chart, which logs users in with FAB and keeps Airflow's tables in PostgreSQL.
FROM ${AIRFLOW_BASE} AS airflow
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir -r /dist/airflow.txt "apache-airflow[fab,postgres]==${AIRFLOW_VERSION}"
