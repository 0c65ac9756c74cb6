"""Many cases of one kernel: a map over two axes, a hunt for failures, their pattern, and the smallest."""
