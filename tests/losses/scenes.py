import torch

from yolo_accel.objects import Objects

IMAGES, SIZE = 4, (64, 96)
NOTHING = Objects(torch.zeros(0).long(), torch.zeros(0).long(), torch.zeros(0, 4))


def random_objects(seed, count=16):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(count, 2, 2, generator=generator).sort(1).values * torch.tensor(SIZE[::-1])
    image, classes = (torch.randint(high, (count,), generator=generator) for high in (IMAGES, 3))
    return Objects(image, classes, corners.flatten(1))


def padded(objects):
    return Objects(*(torch.cat([column, column.new_zeros(5, *column.shape[1:])]) for column in objects))
