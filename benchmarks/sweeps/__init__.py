"""How many shipped bugs a sweep finds."""
