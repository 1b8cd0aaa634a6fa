# A GPU node. The driver comes from the host, and the CUDA runtime and NVRTC from wheels.
# --build-arg EXTRAS=cuda12 suits drivers older than 580 and GPUs older than Turing,
# and an empty EXTRAS makes a CPU node.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
ARG EXTRAS=cuda13
# For a build with no access to PyPI.
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY cli cli
COPY server server
RUN python -m venv /opt/kernelproof \
    && /opt/kernelproof/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --no-create-home --home-dir /var/cache/kernelproof kernelproof \
    && install -d -o 10001 /var/cache/kernelproof
COPY --from=build /opt/kernelproof /opt/kernelproof
# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/kernelproof/bin:$PATH:/usr/local/nvidia/bin \
    KERNELPROOF_HOST=0.0.0.0 \
    KERNELPROOF_CACHE_DIR=/var/cache/kernelproof \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
VOLUME /var/cache/kernelproof
EXPOSE 50051
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "-m", "kernelproof_server.service.probe"]
ENTRYPOINT ["kernelproof"]
CMD ["serve"]
