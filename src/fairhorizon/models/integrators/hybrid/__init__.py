"""Integration of an ode that has switches, such as dry friction, or events, such as impacts.

| file | what it does |
|---|---|
| `events.py` | has `Event`, as users write it |
| `switches.py` | finds the switches in the ode's graph, and lets each be frozen on one side |
| `surfaces.py` | says when the state is on a switch's or an event's surface, and when it crosses |
| `sliding.py` | gives the ode with which the state stays on surfaces (Filippov's) |
| `turn.py` | takes one substep, or as much of it as leads to the first crossing |
| `flow.py` | loops over such turns, in lanes and with derivatives: the methods' model |
| `reference.py` | takes the same turns with a controlled error: the scored plant |
| `system.py` | holds all of those for one ode |
| `judge.py` | chooses the model's substeps against the reference |
"""
