"""Any PyTorch function as an op. These modules import PyTorch, so only a call that is given a function imports them."""
