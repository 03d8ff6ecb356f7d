train: images/train
val: images/val
names: ['red', 'green']
