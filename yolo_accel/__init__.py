"""Train YOLO detectors on Hugging Face Accelerate."""
