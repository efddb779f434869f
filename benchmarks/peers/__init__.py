"""The frameworks that are timed beside Doppio, and the processes that run them."""
