"""What is particular to one kernel language, behind the interface in backend.py."""
