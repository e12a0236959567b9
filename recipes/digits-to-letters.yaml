# Letters on layers that have learnt digits: a run is a backbone for the next.
# transferkit fit recipes/mnist.yaml --out runs/digits
# transferkit fit recipes/digits-to-letters.yaml --data scans/letters
#
# To see what transfer gains, start from random weights with
# --backbone convnext_tiny.fb_in22k --no-pretrained --size 32 --depth 12 --pooling grid2
backbone: runs/digits
depth: all
tune_last: all
epochs: 20
views: fresh
augment: {characters: 1.5, stroke: 1}
