# Handwritten letters from about 20 labels each.
# transferkit fit recipes/letters.yaml --data scans/letters
#
# Letters differ in details that frozen layers pass over, so every layer trains, on new distortions in each epoch.
backbone: convnext_tiny.fb_in22k
size: 32
depth: 12
pooling: grid2
tune_last: all
epochs: 20
views: fresh
augment: {characters: 1.5, stroke: 1}
