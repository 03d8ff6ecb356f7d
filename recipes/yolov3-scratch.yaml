# YOLOv3 from nothing. Add --data, which may be a darknet .data file, and --model for a .cfg of your own.
model: yolov3
weights: none
imgsz: 416
batch_size: 32
epochs: 300
optimizer: sgd
lr: 0.01
momentum: 0.937
schedule: cosine
