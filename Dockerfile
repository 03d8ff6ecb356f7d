# Unbuilt: CI has no container engine. docs/launching.md has the commands.
FROM python:3.14-slim

COPY . /opt/yolo-accel
RUN pip install --no-cache-dir "/opt/yolo-accel[onnx,tensorboard,wandb,mlflow]"

# Docker's /dev/shm has 64 MB, which is too little for NCCL on several GPUs. Nothing else here needs it.
ENV NCCL_SHM_DISABLE=1
# For `docker run --user`, whose id has no name or home. The caches then outlast the container.
ENV USER=yolo-accel XDG_CACHE_HOME=/project/.cache XDG_CONFIG_HOME=/tmp/.config

WORKDIR /project
ENTRYPOINT ["yolo-accel"]
