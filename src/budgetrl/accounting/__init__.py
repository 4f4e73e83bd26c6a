"""Caps, what is spent and reserved, and the pace that follows from them."""
