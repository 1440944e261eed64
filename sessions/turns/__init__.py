"""A turn's way from admission to its end."""
