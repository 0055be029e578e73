"""The optimistic planners and their theory."""
