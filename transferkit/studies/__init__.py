"""Work that takes many fits: the automatic choices."""
