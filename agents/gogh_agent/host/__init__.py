"""Holds each job to its share of the host's cores, memory and storage, and reads what it uses."""
