# For when accuracy matters more than time: every layer, a long run and strong augmentation. Add --data.
imgsz: 640
epochs: 150
freeze: 0
mixup: 0.1
