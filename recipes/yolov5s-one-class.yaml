# One class, from YOLOv5s's COCO weights, which you fetch yourself (`yolo-accel models` says where). Add --data.
# For a variant, such as one with C3TR, add --model FILE.yaml: it gets every layer of the weights that fits.
weights: yolov5s.pt
single_cls: true
imgsz: 640
batch_size: 64
