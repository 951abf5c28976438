"""The energy ledger and the sums over it."""
