from yolo_accel.cli import main

main()
