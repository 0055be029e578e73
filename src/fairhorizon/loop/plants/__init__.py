"""True plants: what is controlled and scored."""
