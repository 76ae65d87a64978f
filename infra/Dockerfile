# The image for every node, with the default weights in it. From the project's root:
#
#   docker build -f infra/Dockerfile -t dancerec .
#
# Torch's wheels bring CUDA, so a host needs only NVIDIA's driver. docs/cluster.md says which.
FROM python:3.11-slim

# With `--build-arg RESEARCH=true` it also has decord and the `paper` preset's weights, which are
# not for commercial use or for passing on. docs/terms.md has the terms.
ARG RESEARCH=false

# Ray's launcher copies files with rsync, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/dancerec
COPY pyproject.toml README.md LICENSE ./
COPY dancerec dancerec
COPY jobs jobs

ENV DANCEREC_WEIGHTS=/opt/weights
RUN pip install --no-cache-dir . \
    && dancerec weights \
    && if $RESEARCH; then dancerec weights --preset paper; else pip uninstall -y decord decord2; fi \
    && chmod -R a+rX /opt/weights

# The launcher mounts its token below the HOME that the image names, as the host's user 1000. It asks
# Docker only for NVIDIA's runtime, which shows no GPU unless the image asks for them.
ENV HOME=/home/ray NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --create-home --uid 1000 ray && install -d -o ray /home/ray/.ray
USER ray
WORKDIR /home/ray
