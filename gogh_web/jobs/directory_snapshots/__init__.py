"""Stores the directories that `--snapshot` sends. They have nothing to do with a round's snapshot.

A chunk is kept while a kept snapshot of its user lists it. Whatever adds a snapshot or a chunk, or
deletes a chunk, first locks that user.
"""
