# A first look at a data set: small images and ten epochs. Add --data.
imgsz: 320
epochs: 10
