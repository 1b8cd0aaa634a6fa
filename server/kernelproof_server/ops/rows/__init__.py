"""What the ops that work along rows share."""
