"""A package, so that the stack that these files share ends with the last of them."""
