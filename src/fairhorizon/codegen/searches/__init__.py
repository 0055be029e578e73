"""What the search loops need to be compiled by numba, and to call a model's C."""
