# Handwritten digits from about 50 labels, or a few hundred.
# transferkit fit recipes/digits-few-labels.yaml --data scans/digits
#
# So few examples cannot choose a backbone reliably, so it is named. Its middle layers know strokes, and a grid keeps
# where they lie.
backbone: convnext_tiny.fb_in22k
size: 64
depth: 10
pooling: grid4
head: kernel
augment: scans
effort: thorough      # For as many views as can be solved in seconds.
baseline_error: 0.005
