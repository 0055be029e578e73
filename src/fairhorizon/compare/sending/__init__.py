"""A user's objects and code, as a worker process gets them."""
