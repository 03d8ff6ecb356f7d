# One process for each GPU of one machine. Set num_processes here, or give --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
use_cpu: false
gpu_ids: all
num_processes: 2
main_process_port: 0 # any free one
mixed_precision: "no" # leaves the choice to yolo-accel
# Accelerate has no top-level keys for these, but hands a section's entries to its launcher. MPI is not used.
mpirun_config:
  max_restarts: 20 # yolo-accel stops sooner when restarts make no progress
