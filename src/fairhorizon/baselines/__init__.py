"""The methods that the planners are compared with."""
