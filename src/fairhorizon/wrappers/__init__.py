"""Methods made of methods: on another model, with an actuator inverted, and a user's own."""
