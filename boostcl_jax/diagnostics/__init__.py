"""Estimates of memory, disk and speed, and the doctor's checks."""
