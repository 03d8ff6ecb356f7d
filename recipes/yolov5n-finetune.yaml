# YOLOv5n from its COCO weights, which you fetch yourself (`yolo-accel models` says where). Add --data.
weights: yolov5n.pt
imgsz: 640
batch_size: 64
