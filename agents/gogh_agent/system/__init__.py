"""The machine: /proc, processes, Unix accounts, atomic files, cgroups and cores."""
