"""Files that Kernelscope writes and reads back. It loads neither torch nor Qt."""
