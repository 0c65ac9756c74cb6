"""One token at a time through the test-time-training layer: in PyTorch, Triton and CUDA C++."""
