# Generated shapes, and no download: a first run that takes about a minute on two cores.
data: demo
model: yolov9t
weights: none
imgsz: 128
epochs: 8
batch_size: 16
optimizer: muon
scale: 0.25
