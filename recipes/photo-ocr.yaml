# Characters cut from photos of signs and labels, learnt from fonts alone.
# transferkit fit recipes/photo-ocr.yaml --test photos/characters
#
# Each patch has its character in the middle, between parts of its neighbours. With --data FOLDER, these patches join
# your own in training. For a field of digits: transferkit predict RUN FILE --classes 0123456789
data: fonts:0-9A-Z
synthetic: 200
style: photo
backbone: convnext_tiny.fb_in22k
size: 32
depth: 12
pooling: grid2
tune_last: all
epochs: 3
views: fresh
augment: {characters: 0.5, colour: 1, polarity: 1}
