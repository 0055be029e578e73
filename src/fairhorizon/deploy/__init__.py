"""A controller as C that runs with no Python.

| file | its job |
|---|---|
| `export.py` | `fh.export`: what can be exported, and the text of the four files |
| `engines.py` | the C that plans: `c/nmpc.h` around the SQP itself, and `c/lqr.h` |
| `c/interface.h` | the three public functions, around an engine |
| `folder.py` | writing all the files or none, and never over a user's own |
"""
