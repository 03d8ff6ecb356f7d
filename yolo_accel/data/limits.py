"""Sizes past which data is refused. Each sits well above real use."""

MIB = 2**20

PIXELS = 250_000_000
IMAGE_BYTES = 1024 * MIB
BOXES_IN_AN_IMAGE = 20_000
CLASSES = 100_000
LABEL_BYTES = 16 * MIB  # one image's .txt or .xml
DESCRIPTION_BYTES = 1 * MIB  # data.yaml, .data, and files of class names
INDEX_BYTES = 2048 * MIB  # a COCO json, a metadata file, or a list of images
NESTING = 32  # of YAML and of folders
