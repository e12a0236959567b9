# The letters A to Z, drawn like handwriting from the fonts on this machine. No data is downloaded.
# transferkit fit recipes/letters-from-fonts.yaml --test scans/letters --out runs/letters-from-fonts
#
# Handwriting fonts help most: --fonts FOLDER. With --data FOLDER, these letters join your own in training.
data: fonts:A-Z
synthetic: 150
style: handwriting
backbone: convnext_tiny.fb_in22k
size: 64
depth: 12
pooling: grid2
head: kernel
views: 0              # Every drawn letter is bent already.
