# YOLOv5l from nothing on many GPUs, with BatchNorm statistics shared among them. Add --data.
model: yolov5l
weights: none
imgsz: 640
batch_size: 64
epochs: 300
sync_bn: true
optimizer: sgd
lr: 0.01
final_lr: 0.01
momentum: 0.937
