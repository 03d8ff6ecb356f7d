# One process on the first GPU, or on the CPU if there is none.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
use_cpu: false
num_processes: 1
mixed_precision: "no" # leaves the choice to yolo-accel
