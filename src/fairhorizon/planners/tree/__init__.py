"""The tree of boxes that the optimistic planners share."""
