"""What goes into a round and what comes out, and the independent check of a plan."""
