"""What measures the figures in the docs. Run each as `python -m benchmarks.NAME`."""
