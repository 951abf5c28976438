"""What a job needs of its host: cores, memory and storage bandwidth."""
