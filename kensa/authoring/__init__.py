"""What an eval is written with: cases, the trace and its checks."""
