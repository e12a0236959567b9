# Digits with no handwritten example at all. With tuned layers, it is also the first link of a chain:
# transferkit fit recipes/digits-from-fonts.yaml --out runs/fonts
# transferkit fit recipes/digits-to-letters.yaml --backbone runs/fonts --data scans/letters
data: fonts:0-9
synthetic: 600
backbone: convnext_tiny.fb_in22k
size: 32
depth: 12
pooling: grid2
tune_last: all
epochs: 2
views: fresh
augment: characters
