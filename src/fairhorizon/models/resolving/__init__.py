"""What a `Problem` leaves open, found by simulating it: its integration and its scales."""
