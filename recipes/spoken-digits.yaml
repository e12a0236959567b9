# Spoken digits, or any other short commands, from speakers that the model has never heard.
# transferkit fit recipes/spoken-digits.yaml --data clips.csv
#
# The table has the columns path, label and speaker. Each speaker's clips are held out together, so the score is that
# for new voices. A folder per class works too, but says only how well known voices are understood.
input: audio
backbone: openai/whisper-base
depth: auto
tune_last: auto
baseline_error: 0.01  # A guess at how often a person mishears one word.
seed: 0
