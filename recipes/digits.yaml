# The 1,797 handwritten digits that scikit-learn ships, so that only weights are downloaded.
# For your own pictures: transferkit fit recipes/digits.yaml --data scans/digits
data: digits
backbone: auto
depth: auto
tune_last: auto
effort: quick
seed: 0
