# Run on every node, with --machine_rank N and --main_process_ip ADDRESS_OF_NODE_0.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
use_cpu: false
gpu_ids: all
num_machines: 2
num_processes: 2 # over all nodes
machine_rank: 0
main_process_ip: 127.0.0.1
main_process_port: 29500
rdzv_backend: static # every node then counts restarts alike
same_network: true
mixed_precision: "no" # leaves the choice to yolo-accel
# Accelerate has no top-level keys for these, but hands a section's entries to its launcher. MPI is not used.
mpirun_config:
  rdzv_conf: timeout=300 # how long to wait for a node that does not come, or come back
  max_restarts: 20 # yolo-accel stops sooner when restarts make no progress
