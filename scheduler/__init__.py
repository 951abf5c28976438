"""The pure core of GOGH: no Django, clock, database or network."""
