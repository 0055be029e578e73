"""Discrete inputs for the methods that follow gradients: relax, round, and search near the result.

1. The method plans on `problem.relaxed`, where a discrete input may lie between its values.
2. Sum-up rounding turns that plan into several of allowed values.
3. The best of those and of the last plan is improved by local search, on the problem itself.
   Rounding alone knows nothing of the cost of a switch, and breaks a limit that the relaxed plan
   rides along. Where there are constraints, a beam search gives it one more start.
4. Any continuous inputs are solved for again, with the discrete ones held.

    search.py       steps 2 and 3, compiled
    beam.py         that start
    continuous.py   step 4
    controller.py   all four, as a controller
"""
