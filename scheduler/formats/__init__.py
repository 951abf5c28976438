"""Readers and writers of the files that GOGH exchanges with people and public data sets."""
