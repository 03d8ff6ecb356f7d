# COCO from nothing, on about eight GPUs. Not yet run. Add --data.
model: yolov9t
weights: none
imgsz: 640
epochs: 300
batch_size: 128
lr: 0.004
scale: 0.5
close_mosaic: 15
