"""Sources of examples, their splits and their augmentation."""
