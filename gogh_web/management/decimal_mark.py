"""The option of every command that reads tables."""

from argparse import ArgumentParser

from scheduler.formats.numbers import DECIMAL_MARKS


def add_decimal_mark(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--decimal-mark",
        choices=DECIMAL_MARKS,
        default="",
        help="of the files that do not state theirs: with comma, 1.599 is 1599",
    )
