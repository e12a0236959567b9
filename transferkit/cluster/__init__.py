"""Fits and curves as Slurm jobs."""
