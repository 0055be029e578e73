"""Actuators: static, monotone maps between an input and the plant, such as a deadzone.

`search` finds one in a problem's dynamics. `curve` tabulates and inverts it. `model` writes the
problem again in terms of the actuators' outputs, which is what `Compensated` plans on.
"""
