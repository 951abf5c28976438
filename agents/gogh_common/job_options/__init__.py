"""The options of a job, each declared once in `table`.

The flags of `gogh submit`, the keys of a template, the web form, the command that matches it, and
the rows of `gogh show` and of a job's page are all made from that table.
"""
