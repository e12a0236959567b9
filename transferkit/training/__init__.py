"""The feature cache, the head solver, and the Lightning modules that take gradient steps."""
