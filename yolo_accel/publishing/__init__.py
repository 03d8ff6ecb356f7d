"""From a run to a model on the Hugging Face Hub."""
