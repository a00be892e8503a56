# For KubeRay. From the repository's root: docker build -f cluster/Dockerfile -t YOUR-IMAGE .
FROM python:3.11-slim

# KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY . /opt/infotune
RUN pip install --no-cache-dir --constraint /opt/infotune/requirements.txt /opt/infotune

RUN useradd --create-home --uid 1000 infotune
USER 1000
WORKDIR /home/infotune
# Without this file, Ray probes cloud metadata addresses.
RUN printf 'provider:\n  type: kuberay\n' >ray_bootstrap_config.yaml
# GKE mounts NVIDIA's driver there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
