# All 60,000 digits of MNIST, which torchvision downloads.
# With the IDX files in a folder, or for a large set of your own: transferkit fit recipes/mnist.yaml --data FOLDER
data: mnist
backbone: convnext_tiny.fb_in22k
size: 32
depth: 12
pooling: grid2
tune_last: all
epochs: 2
views: fresh
augment: characters
baseline_error: 0.002
