#!/bin/bash
# sbatch slurm.sh RUN --data DATA [other options of `yolo-accel train`]
# Shortly before its time is up, the job saves and requeues itself. The next one goes on from the same step.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
run=$1
shift

# One launcher on each node. The inner shell expands SLURM_NODEID there.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --multi_gpu --num_machines "$SLURM_NNODES" --num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) \
    --main_process_ip "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)" \
    --main_process_port $((20000 + SLURM_JOB_ID % 40000)) --same_network --rdzv_conf timeout=300 \
    --max_restarts 20 --mixed_precision no --dynamo_backend no --quiet \
    -m yolo_accel.train --out "$run" --resume "$@" &
step=$!

out_of_time() {
    # srun answers SIGTERM by killing its tasks, so the signal goes to them through SLURM.
    scancel --signal=TERM "$SLURM_JOB_ID"
    wait "$step"
    scontrol requeue "$SLURM_JOB_ID"
    exit 0
}
trap out_of_time USR1
wait "$step"
