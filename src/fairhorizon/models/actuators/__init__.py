"""Actuators: static, monotone maps between an input and the plant, such as a deadzone.

`search` proves one from a problem's graph, with the help of `collecting`.
"""
