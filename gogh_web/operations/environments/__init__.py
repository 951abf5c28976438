"""A job's variables may hold secrets, so their values are kept only for a while after its end.

An erased variable keeps its name, with null as its value.
"""
