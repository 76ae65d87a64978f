# The image for every node, with the weights in it. From the project's root:
#
#   docker build -f infra/Dockerfile -t dancerec .
#
# Torch's wheels bring CUDA, so a host needs only NVIDIA's driver.
FROM python:3.11-slim

# Ray's launcher copies files with rsync, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/dancerec
COPY pyproject.toml README.md LICENSE ./
COPY dancerec dancerec
COPY jobs jobs

ENV DANCEREC_WEIGHTS=/opt/weights NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --no-cache-dir . \
    && dancerec weights --preset default \
    && dancerec weights --preset paper \
    && chmod -R a+rX /opt/weights

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
