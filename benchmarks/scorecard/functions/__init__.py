"""How often the verdict on a PyTorch function is right."""
