"""Fine-tuning the sentence encoder on the labels of a task."""
