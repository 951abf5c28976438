"""The node agent: reports GPUs to the server and runs the attempts that it is given."""
