"""The handlers of the subcommands. `arguments` names each, and only the chosen one is loaded."""
