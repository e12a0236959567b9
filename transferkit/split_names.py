"""The parts into which labelled examples are divided."""

TRAIN, TRAIN_DEV, DEV, TEST = SPLITS = ("train", "train_dev", "dev", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("train_dev", "train-dev", "traindev"), TRAIN_DEV),
    **dict.fromkeys(("dev", "val", "valid", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
}
"""As users spell them."""

TRAIN_ONLY = "train_only"
"""In a user's table, training examples that are never held out."""
LEFT_OUT = "left_out"
SYNTHETIC = "synthetic"
"""In a run's files, the training examples that were drawn from fonts to join a user's own."""

# Stored predictions for training examples, made by a model that had not seen them.
CROSS_VALIDATION, HELD_OUT = "cross_validation", "held_out"
FROZEN = "frozen"
"""Beside tuned layers, the cross-validated predictions of the frozen head that they replaced."""
