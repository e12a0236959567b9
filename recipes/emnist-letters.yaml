# The 124,800 letters of EMNIST, which torchvision downloads (560 MB). Each class holds both cases.
# With the IDX files in a folder, or for a large set of your own, add --data FOLDER.
data: emnist-letters
backbone: convnext_tiny.fb_in22k
size: 32
depth: 12
pooling: grid2
tune_last: all
epochs: 2
views: fresh
augment: characters
