# Spam, or any other rare kind of message.
# transferkit fit recipes/spam.yaml --data messages.csv
#
# The table has the columns text and label. The rarer of the two classes is the one to detect.
input: text
backbone: auto
pooling: auto         # Held-out loss says whether character n-grams help.
tune_last: auto
metric: macro_f1      # Accuracy would flatter: never flagging anything gets most messages right.
class_weights: none
seed: 0
# To lose few real messages, add a rule such as this one. It needs about 100 examples of spam.
# min_precision: 0.97
