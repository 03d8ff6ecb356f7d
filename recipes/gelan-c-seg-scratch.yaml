# GELAN-C with masks, from nothing on large images, with strong augmentation, validated only at the end. Add --data.
model: gelan-c-seg
weights: none
imgsz: 1280
batch_size: 24
epochs: 100
sync_bn: true
optimizer: adamw
label_smoothing: 0.08
scale: 0.9
mixup: 0.15
copy_paste: 0.3
close_mosaic: 15
keep_every: 4
val_every: 0
