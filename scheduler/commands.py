"""The command line that runs a script."""

import re


def command_for(script_text: str, path: str) -> list[str]:
    """As in the kernel, all that follows the shebang's program is one argument."""
    first_line = re.split(r"[\r\n]", script_text.removeprefix("\ufeff"), maxsplit=1)[0]
    interpreter = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []
    return [*(interpreter or ["python3" if path.endswith(".py") else "sh"]), path]
