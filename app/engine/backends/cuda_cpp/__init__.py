"""What is particular to CUDA C++: its builds, its launches, and NVIDIA's compute-sanitizer."""
