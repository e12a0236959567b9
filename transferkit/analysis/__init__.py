"""What a table of predictions says. Nothing here needs torch."""
