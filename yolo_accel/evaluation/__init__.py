"""From a model and a split to COCO scores."""
