# Two gloo ranks on the CPU. Accelerate's MULTI_CPU would start only one, unless it is run under MPI.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
use_cpu: false
gpu_ids: "-1,-1" # hides any GPU
num_processes: 2
main_process_port: 0 # any free one
mixed_precision: "no" # leaves the choice to yolo-accel
# Accelerate has no top-level keys for these, but hands a section's entries to its launcher. MPI is not used.
mpirun_config:
  max_restarts: 20 # yolo-accel stops sooner when restarts make no progress
