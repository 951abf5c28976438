"""Renaming, retiring and deleting nodes, projects and users, from a page, the API or the shell.

The three modules have the same functions, except that a user is disabled and not retired. Each
change is audited, and returns sentences on what it did. A refusal is an InputError, and changes
nothing. Whatever has a history cannot be deleted, and `why_kept` says why.
"""
