"""What every step uses: nested values, copies of tensors, seeded draws and progress."""
